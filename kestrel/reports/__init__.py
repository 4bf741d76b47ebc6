"""Typed views of a home, and the sentences that every face shares. It only reads."""
