"""Where a mirror lives: a folder or an S3 bucket, behind one interface."""
