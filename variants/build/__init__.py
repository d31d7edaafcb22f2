"""Builds a variant into a binary. Nothing here imports torch, so build workers start quickly."""
