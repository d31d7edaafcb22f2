"""What the dense linear algebra ops share."""
