"""The private console: what the operator sees and steers from a browser."""
