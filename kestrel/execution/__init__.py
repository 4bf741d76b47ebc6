"""Brokers: they carry out an intent, protect the position and book its end."""
