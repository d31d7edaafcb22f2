"""What an op, a family, a shape, a precision and a target are."""
