"""Checks and times kernels on the device of this process. Nothing here names an op or uses Ray.

Start at evaluator.py. The *baseline* is torch's own way to compute an op, and a binary of None stands for it.
A *finding* is what a check or a timing found out about one kernel: that it passed, or how it failed.
"""
