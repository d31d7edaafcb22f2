"""The built-in ops, users' ops, and the registry that finds them by name and dtype."""
