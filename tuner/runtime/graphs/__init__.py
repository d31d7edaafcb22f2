"""What compiled and exported graphs hold of ours. The operators' kernels are in ../operators/."""
