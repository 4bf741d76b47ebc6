"""What came of each setup."""
