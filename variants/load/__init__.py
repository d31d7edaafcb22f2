"""From a binary to a function of tensors on a device."""
