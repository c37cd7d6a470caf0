"""One run's life: lock, signals, workers, report."""
