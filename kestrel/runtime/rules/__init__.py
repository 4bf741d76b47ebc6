"""A home's rule files: reading, checking, trying, comparing and reloading them."""
