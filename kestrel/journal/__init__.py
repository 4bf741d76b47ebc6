"""The private record in SQLite, and the public log that is derived from it."""
