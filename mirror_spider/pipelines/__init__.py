"""Item pipelines: verify, then publish."""
