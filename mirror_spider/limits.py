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
    url_length: int = 8192
    error_page_bytes: int = 64 * KIB
    redirects: int = 5
    tries: int = 3
    list_bytes: int = 16 * 1024 * MIB
    list_seconds: float = 2 * HOUR
    # One host
    connections: int = 8
    failures_before_pause: int = 12
    refusals_before_stop: int = 5
    unreadable_before_stop: int = 5  # copies in a row with an unknown key or form
    misses_before_probe: int = 32
    route_patience: float = 7 * DAY
    first_outage_pause: float = 1.0
    longest_outage_pause: float = MINUTE
    slowest_pace: float = 2.0  # seconds between requests, after 429 and 503
    first_pause: float = MINUTE
    longest_pause: float = 6 * HOUR
    longest_retry_after: float = 7 * DAY
    longest_wait: float = MINUTE  # within a run, for a paused host
    optional_wait: float = 5.0  # for a mirror, when a good copy is already in hand
    # Unsigned or unbounded input
    hints_per_bundle: int = 8
    hinted_urls: int = 200
    paths_per_site: int = 3
    known_mirrors: int = 16
    citations_per_record: int = 200
    # One record
    # arXiv's metadata
    arxiv_pace: float = 3.0  # seconds between requests, by arXiv's terms
    oai_page_bytes: int = 64 * MIB
    oai_page_elements: int = 500_000
    oai_page_seconds: float = 10 * MINUTE
    paper_versions: int = 500
    # The store
    object_bytes: int = 64 * MIB
    races_lost: int = 8
    runs_kept: int = 200
    hosts_kept: int = 500
    upload_part_bytes: int = 16 * MIB
    store_connections: int = 64
    store_first_connections: int = 4
    store_connect_seconds: float = 4.0
    store_read_seconds: float = 12.0
    store_tries: int = 8
    store_retry_seconds: float = 15.0
    store_unreachable_seconds: float = 5.0
    file_lock_seconds: float = 2 * MINUTE
    lease_seconds: float = 5 * MINUTE
    lease_margin: float = 100.0
    lease_renew_every: float = 20.0
    lease_settle_seconds: float = 1.0
    lease_release_seconds: float = 5.0
    quarantine_bytes: int = 256 * MIB
    quarantine_files: int = 5000
    evidence_bytes: int = 2 * MIB
    # The feed
    pack_documents: int = 1000
    pack_bytes: int = 32 * MIB
    pack_window_bytes: int = 8 * MIB
    pack_download_bytes: int = 40 * MIB
    pack_seconds: float = 10 * MINUTE
    feed_file_bytes: int = 16 * MIB  # an index, a catalogue page, the withdrawals
    packs_in_head: int = 64
    small_packs: int = 8
    serials_per_catalogue_page: int = 250_000
    feed_grace: float = DAY
    # The pages and `serve`
    lookup_shard_entries: int = 6000
    page_stale_after: float = 2 * DAY  # a daily run may be late, or fail once, before the page says so
    client_seconds: float = 20.0
    clients: int = 512
    unstreamed_bytes: int = 256 * KIB
    search_results: int = 50
    # A list
    row_chars: int = 4 * MIB  # papers with thousands of authors fit
    quoted_lines: int = 1000
    sample_rows: int = 1000
    sample_bytes: int = 1 * MIB
    title_rows: int = 30
    columns: int = 500
    record_depth: int = 4
    index_depth: int = 3
    sitemaps: int = 50_000
    expansion: int = 250
    expansion_free_bytes: int = 8 * MIB
    workbook_memory: int = 3 * 1024 * MIB
    workbook_seconds: int = 300
    # Reading a mirror
    query_length: int = 2000
    catalog_quick_update: int = 3000
    catalog_wait: float = 10 * MINUTE
    # One run
    reported_problems: int = 1000
    stop_seconds: float = 8.0  # for work in flight
    exit_seconds: float = 18.0  # for everything, after a signal
    wrap_up_seconds: float = 15.0
    cluster_wait: float = 2 * MINUTE
    cluster_reply_seconds: float = 3.0
    cluster_worker_memory: int = 200 * MIB
    metrics_every: float = 5.0
    pipeline_items: int = 1000
    pipeline_seconds: float = 20.0
    export_seconds: float = HOUR
    publish_every: float = 5 * MINUTE
    save_state_every: float = 15 * MINUTE


LIMITS = Limits()
