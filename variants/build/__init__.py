"""From a variant to a binary. Nothing here imports torch, so build workers start quickly."""
