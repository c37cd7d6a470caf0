"""A follower reads packs, and fetches single records only to make up for a bad one."""

PROFILE = {"PITH_HINTS": "failover", "PITH_RECORDS_AT_ONCE": 64}
