"""docs/limits.md gives the limits that a user can meet, and its figures are true."""

import re
from pathlib import Path
from pkgutil import resolve_name

from mirror_spider.limits import DAY, HOUR, KIB, MIB, MINUTE

PAGE = Path(__file__).parent.parent / "docs/limits.md"
UNITS = {"KiB": KIB, "MiB": MIB, "GiB": KIB * MIB, "minute": MINUTE, "hour": HOUR, "day": DAY}

#: Each row of the page, and where its figure is: a field of `LIMITS`, or `module:NAME` in the package.
ROWS = {
    "Size of a document": "pith.strict_json:MAX_BYTES",
    "Nesting of a document": "pith.strict_json:MAX_DEPTH",
    "Size of a copy from the network, against its canonical size": "pith.verification:MAX_PADDING",
    "Size of `bundle_signature`": "pith.bundle:MAX_SIGNATURE_BYTES",
    "A document's date, ahead of the clock": "pith.inspection:CLOCK_ALLOWANCE",
    "Hinted sites in a bundle": "hints_per_bundle",
    "Citations followed from a record": "citations_per_record",
    "A resolver's reply, a manifest or a feed's head": "reply_bytes",
    "robots.txt": "robots_bytes",
    "Headers in a reply": "header_count",
    "One header": "header_bytes",
    "A URL": "url_length",
    "Redirects in a row": "redirects",
    "Tries after a timeout, a broken connection, 408, 429 or 5xx": "tries",
    "Connections from one process": "connections",
    "The pause of a host that keeps failing": "longest_pause",
    "A `Retry-After` that is obeyed": "longest_retry_after",
    "Shortest time between requests to arXiv": "arxiv_pace",
    "A page of arXiv's metadata": "oai_page_bytes",
    "A list, downloaded or unpacked": "list_bytes",
    "The download of a list": "list_seconds",
    "Characters in a line, row, record, entry or XML item": "row_chars",
    "Columns": "columns",
    "Ids that ranges name in one row": "lists.lists:RANGE_IDS_IN_ROW",
    "Ids that ranges name in one list": "lists.lists:RANGE_IDS_IN_LIST",
    "Nesting of sitemap indexes": "index_depth",
    "Sitemaps in one list": "sitemaps",
    "A gzip or zip file that unpacks to over 8 MiB, against its packed size": "expansion",
    "Memory to read a spreadsheet": "workbook_memory",
    "CPU time to read a spreadsheet": "workbook_seconds",
    "A stored object": "object_bytes",
    "The lock on a bucket, after its run was killed": "lease_seconds",
    "The quarantine": "quarantine_bytes",
    "Entries in the quarantine": "quarantine_files",
    "One rejected copy in the quarantine": "evidence_bytes",
    "Runs in the ledger": "runs_kept",
    "Documents in a pack": "pack_documents",
    "A pack, unpacked": "pack_bytes",
    "A pack, as downloaded": "pack_download_bytes",
    "Zstandard's window in a pack": "pack_window_bytes",
    "An index, a catalogue page or the withdrawals": "feed_file_bytes",
    "The download of a feed file": "pack_seconds",
    "A head's date, ahead of the follower's clock": "clock:ALLOWANCE",
    "The time that a file stays after the feed has dropped it": "feed_grace",
    "A client's time to finish a request, or to read more of a reply": "client_seconds",
    "Connections to `serve`": "clients",
    "A search": "query_length",
    "Search results without `--limit`": "search_results",
    "Problems listed in a report": "reported_problems",
    "The time to exit after a signal": "exit_seconds",
    "The wait for Dask's first worker": "cluster_wait",
    "Least `--memory-limit` of a Dask worker": "cluster_worker_memory",
    "Items in a [project's pipelines](extending.md)": "pipeline_items",
    "A project's pipelines without progress": "pipeline_seconds",
    "The time for a project's pipelines and exports to close": "export_seconds",
}


def value_of(name):
    value = resolve_name(f"mirror_spider.{name}" if ":" in name else f"mirror_spider.limits:LIMITS.{name}")
    return value.total_seconds() if hasattr(value, "total_seconds") else value


def test_the_figures_are_true():
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) ?(\w*?)s? \|", PAGE.read_text(), re.MULTILINE)
    stated = {what: int(number.replace(",", "")) * UNITS.get(unit, 1) for what, number, unit in rows}
    assert stated == {what: value_of(name) for what, name in ROWS.items()}
