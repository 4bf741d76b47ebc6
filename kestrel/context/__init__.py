"""What the advisor reads besides candles."""
