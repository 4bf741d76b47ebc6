"""What Kestrel serves to a browser."""
