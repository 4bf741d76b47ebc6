"""Plumbing that every part shares, each in one place."""
