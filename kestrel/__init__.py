"""Kestrel: a scanner proposes, a language model advises, deterministic rules decide."""
