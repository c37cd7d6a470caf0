"""`audit`, its repairs, and `verify`."""
