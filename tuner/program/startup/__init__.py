"""`tuner run` puts this folder first on PYTHONPATH. Any other module here would hide one of the program's own."""
