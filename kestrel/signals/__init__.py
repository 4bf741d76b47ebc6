"""An outside signal, from its message to its setup."""
