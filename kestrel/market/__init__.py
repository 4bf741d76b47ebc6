"""Where candles and quotes come from: files, an exchange, or a seed."""
