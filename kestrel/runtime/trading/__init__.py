"""A home's dealings with its venue: the wiring, the guards, and closing by hand."""
