"""Finds setups in closed candles. Pure: the same candles give the same setups."""
