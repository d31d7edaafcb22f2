"""The command for a GPU host. parts.py lists its steps, and steps.py runs them."""
