"""The engine on recorded candles: replay, sweeps and the demo."""
