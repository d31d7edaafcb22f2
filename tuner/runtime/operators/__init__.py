"""Our operators in torch's dispatcher, and our kernels behind torch's own."""
