"""The commands that examine kernels and search nothing: `bench`, `check`, `verify` and `profile`."""
