"""Reads candle and funding files as exchanges, tools and spreadsheets save them."""
