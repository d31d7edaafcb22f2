"""The CPU family, beside its template."""
