"""The private record in SQLite, from which the public log is derived."""
