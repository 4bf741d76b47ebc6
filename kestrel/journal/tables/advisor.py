"""Context notes, and what the advisor has spent."""
