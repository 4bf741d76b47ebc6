"""`kestrel run`: the trading loop, and what watches it and speaks for it. Start at run.py."""
