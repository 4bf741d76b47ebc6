"""Builds the advisor, the journal, the market and the broker from the settings."""
