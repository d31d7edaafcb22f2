"""The CUDA families, each beside its template."""
