"""`withdraw` and `restore`."""
