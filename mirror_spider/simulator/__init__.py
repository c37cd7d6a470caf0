"""A Pith registry on loopback."""
