"""Loads a binary as a function of tensors on a device."""
