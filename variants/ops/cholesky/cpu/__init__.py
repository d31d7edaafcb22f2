"""The CPU families, each beside its template."""
