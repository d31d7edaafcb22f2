"""Turns a table into one shared library and its header, for C and C++ programs. It starts at `export.py`."""
