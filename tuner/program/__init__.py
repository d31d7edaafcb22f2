"""Runs a user's command with the table in use, and records its calls, for `tuner run` and `tuner tune`."""
