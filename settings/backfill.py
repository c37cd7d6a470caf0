"""A long load spares the mirrors, and keeps enough in flight for the store to write in large batches."""

PROFILE = {"PITH_HINTS": "failover", "PITH_RECORDS_AT_ONCE": 200}
