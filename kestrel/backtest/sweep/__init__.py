"""Sweeps: many replays over a grid of rule settings."""
