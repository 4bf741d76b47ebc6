"""The public decision log: its records, chain, keys, verification and delay."""
