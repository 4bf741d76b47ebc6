"""Reads outside signals, as they are sent or saved."""
