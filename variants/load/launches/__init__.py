"""A *launch* is one call of a kernel that has `@triton.autotune`, made anywhere in a program: see docs/triton.md.

`live.py` has a launch as the program makes it. Its `description.py` holds none of the program's data, and is what a
row keeps. `saved.py` adds the arguments, from which a worker replays it. Nothing here imports Triton until it is used.
"""

PREFIX = "triton."  # of the name of every such op. No op file can have a name with a dot.
KIND = "triton"  # of their rows
