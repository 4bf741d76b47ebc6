"""Checks that trade nothing: doctor, the advisor's audit, and rules check, try and diff."""
