"""Replay: the desk stepped through candle files, and the files that it writes."""
