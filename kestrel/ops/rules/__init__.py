"""Checking, trying and comparing rule files."""
