"""A home's settings and rule files: reading, checking and reloading them."""
