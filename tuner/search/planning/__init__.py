"""Chooses which shapes to tune, and in what order."""
