"""Users' own ops, each declared in one Python file. See docs/own-ops.md."""
