"""Calls to a language model: formats, retries and frozen samples."""
