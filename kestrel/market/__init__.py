"""Where candles, quotes and context notes come from: files, a venue, or a seed."""
