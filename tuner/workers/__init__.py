"""Builds and runs kernels for a caller, in other processes. Start at pool.py, which is the interface.

Behind it are child processes of this one (local.py), and Ray (ray/). Nothing here imports Optuna.
"""
