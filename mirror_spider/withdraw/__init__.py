"""`withdraw`, `restore` and `prune`."""
