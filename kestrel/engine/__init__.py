"""One cycle, and the trading session that runs it at each close."""
