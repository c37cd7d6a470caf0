"""Every limit that is not an option. The protocol's own, on a document's size and depth, are in `pith`."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB
MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR


@dataclass(frozen=True)
class Limits:
    # One request
    document_bytes: int = 16 * MIB
    reply_bytes: int = 1 * MIB  # the resolver's reply, a manifest, a feed's head
    robots_bytes: int = 500 * KIB
    header_count: int = 128
    header_bytes: int = 8 * KIB
    url_length: int = 2048
    redirects: int = 5
    tries: int = 3
    list_bytes: int = 16 * 1024 * MIB
    list_seconds: float = 2 * HOUR
    # One host
    connections: int = 8
    failures_before_pause: int = 8
    refusals_before_stop: int = 5
    first_pause: float = MINUTE
    longest_pause: float = 6 * HOUR
    longest_retry_after: float = 7 * DAY
    longest_wait: float = MINUTE  # within a run, for a paused host
    optional_wait: float = 5.0  # for a mirror, when a good copy is already in hand
    # Unsigned or unbounded input
    hints_per_bundle: int = 8
    known_mirrors: int = 16
    citations_per_record: int = 200
    # One record
    first_retry: float = 10 * MINUTE
    longest_retry: float = 7 * DAY
    first_retry_of_miss: float = DAY
    longest_retry_of_miss: float = 90 * DAY
    # The store
    object_bytes: int = 64 * MIB
    lease_seconds: float = 5 * MINUTE
    quarantine_bytes: int = 256 * MIB
    # The feed
    pack_documents: int = 1000
    pack_bytes: int = 32 * MIB
    pack_download_bytes: int = 40 * MIB
    pack_seconds: float = 10 * MINUTE
    feed_file_bytes: int = 16 * MIB  # an index, a catalogue page, the withdrawals
    packs_in_head: int = 64
    feed_grace: float = DAY
    # One run
    reported_problems: int = 1000
    deferrals_before_halt: int = 100
    stop_seconds: float = 10.0
    publish_every: float = 5 * MINUTE
    save_state_every: float = 15 * MINUTE


LIMITS = Limits()
