"""The public feed and the private report."""
