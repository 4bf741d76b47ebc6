"""Bybit v5, unified account."""
