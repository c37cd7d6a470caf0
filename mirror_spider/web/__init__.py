"""Serving a mirror, and its status page."""
