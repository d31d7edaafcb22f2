"""Our kernels in torch's dispatcher: those of our own operators, and those behind torch's."""
