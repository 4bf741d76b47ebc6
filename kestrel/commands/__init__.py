"""The operator's commands, whichever face gave them, and how they reach the daemon."""
