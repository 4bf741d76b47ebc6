"""Reads a home and wires the parts together for demo, replay and the daemon."""
