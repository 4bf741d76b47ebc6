"""The public decision log: its records, chain, keys, time stamps, verification and delay."""
