"""The scorecard as a page. Replay writes it too, so it sits below `web`."""
