"""A pool on Ray. Start at opening.py. A module here that imports Ray may be imported only inside a session."""
