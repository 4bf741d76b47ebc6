"""`kestrel run`: its assembly, its loop, its supervisor, safe mode and its log."""
