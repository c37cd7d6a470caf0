"""A long load spares the mirrors. A worker process takes a whole batch at once, so that it writes in large batches."""

PROFILE = {"PITH_HINTS": "failover", "PITH_RECORDS_AT_ONCE": 256}
