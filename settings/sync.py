"""A scheduled crawl looks everywhere for the newest copy."""

PROFILE = {"PITH_HINTS": "all", "PITH_RECORDS_AT_ONCE": 64}
