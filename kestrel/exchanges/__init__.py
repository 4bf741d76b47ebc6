"""Binance, Bybit and OKX behind one port."""
