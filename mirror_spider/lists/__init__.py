"""Seeds and lists, as people write them."""
