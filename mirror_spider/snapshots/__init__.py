"""Snapshots: which copy of each document a mirror holds, as a table and as a file."""
