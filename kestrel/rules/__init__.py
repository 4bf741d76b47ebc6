"""The rule book and the deterministic rules that wrap each ruling. Pure."""
