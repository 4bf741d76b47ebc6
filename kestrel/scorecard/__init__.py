"""What came of each setup, and whether the advisor and the rules help."""
