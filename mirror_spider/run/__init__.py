"""One run's life: the lock, recovery, pruning and the report. `status` and the metrics are here too."""
