"""Chooses which variant to try next, with Optuna. Nothing here imports Ray."""
