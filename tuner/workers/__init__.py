"""Runs builds and device workers on Ray. Nothing here imports Optuna."""
