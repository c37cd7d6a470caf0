"""`sync` and `backfill`: from seeds, lists and the refresh schedule to the work of a crawl."""
