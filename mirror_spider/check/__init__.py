"""`check`: trying a configuration before a schedule depends on it."""
