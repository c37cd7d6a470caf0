"""Fetching records from sources. `sync`, `backfill`, `follow` and `audit --repair` share it."""
