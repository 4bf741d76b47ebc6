"""Builds the advisor, the exchange and the broker from the settings, and checks them first."""
