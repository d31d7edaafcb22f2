"""The search for the fastest accurate variant of each shape. Start at run.py.

Each shape on each kind of device is a *study* (study.py). In its *exploration*, Optuna proposes variants, and Ray
builds and times them; each such attempt is a *trial* (exploration.py). In its *finals*, the fastest variants go
through the accuracy gate and race against the baseline and the *incumbent*, which is the kernel that serves the shape
now (finals.py). The winners of all studies are published together as one release (winners.py).
"""
