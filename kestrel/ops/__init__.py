"""What an operator asks for, as functions that return data."""
