"""The search for the fastest accurate variant of each shape. Start at run.py.

Each shape on each kind of device is a *study* (study.py). In its *exploration*, Optuna proposes variants, and a pool
builds and times them; each such attempt is a *trial* (exploration.py). The fastest variant that passes the gate
(qualifying.py) then races in the *finals* against the baseline and the *incumbent*, which is the kernel that serves the
shape now (finals.py). The winners of all studies are published together as one release (winners.py).
"""
