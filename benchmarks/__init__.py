"""Each module prints its figures, and exits non-zero on a missed target."""
