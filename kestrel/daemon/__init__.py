"""`kestrel run`: the trading loop, and what reports on it. Start at app.py."""
