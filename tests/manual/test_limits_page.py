"""docs/limits.md gives the limits that a user can meet, and its figures are true."""

import re
from pathlib import Path
from pkgutil import resolve_name

from mirror_spider.limits import DAY, HOUR, KIB, MIB, MINUTE

PAGE = Path(__file__).parents[2] / "docs/limits.md"
UNITS = {"KiB": KIB, "MiB": MIB, "GiB": KIB * MIB, "minute": MINUTE, "hour": HOUR, "day": DAY}

#: Each row of the page, and where its figure is: a field of `LIMITS`, or `module:NAME` in the package.
ROWS = {
    "The size of a document": "pith.strict_json:MAX_BYTES",
    "The nesting of a document's JSON": "pith.strict_json:MAX_DEPTH",
    "How far a document's date may be ahead of your clock": "pith.inspection:CLOCK_ALLOWANCE",
    "The hinted mirrors of one bundle": "hints_per_bundle",
    "The citations that `--depth` follows from one record": "citations_per_record",
    "The size of a resolver's reply, a manifest or a feed's head": "reply_bytes",
    "The length of a URL": "url_length",
    "Redirects in a row": "redirects",
    "The pause for a host that keeps failing": "longest_pause",
    "The pause that a host can ask for with `Retry-After`": "longest_retry_after",
    "The size of a list that is downloaded or unpacked": "list_bytes",
    "The time to download a list": "list_seconds",
    "How much a large gzip or zip file may grow when it is unpacked": "expansion",
    "The length of one row or entry": "row_chars",
    "The columns of a table": "columns",
    "The ids that ranges name in one row": "lists.lists:RANGE_IDS_IN_ROW",
    "The ids that ranges name in one list": "lists.lists:RANGE_IDS_IN_LIST",
    "The sitemaps in one list": "sitemaps",
    "The nesting of sitemap indexes": "index_depth",
    "The memory to read a spreadsheet": "workbook_memory",
    "The processor time to read a spreadsheet": "workbook_seconds",
    "The size of the quarantine": "quarantine_bytes",
    "The time to download one file of a feed": "pack_seconds",
    "How far a feed's date may be ahead of the follower's clock": "clock:ALLOWANCE",
    "The size of a pack when it is downloaded": "pack_download_bytes",
    "The size of any other file that the head lists": "feed_file_bytes",
    "Connections to `serve`": "clients",
    "The length of a search": "query_length",
    "The time to stop after a signal": "exit_seconds",
    "The wait for the first Dask worker": "cluster_wait",
    "How long [your Scrapy pipelines](extending.md) may make no progress": "pipeline_seconds",
    "How long your pipelines and exports may take to close": "export_seconds",
}


def value_of(name):
    value = resolve_name(f"mirror_spider.{name}" if ":" in name else f"mirror_spider.limits:LIMITS.{name}")
    return value.total_seconds() if hasattr(value, "total_seconds") else value


def test_the_figures_are_true():
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) ?(\w*?)s? \|", PAGE.read_text(), re.MULTILINE)
    stated = {what: int(number.replace(",", "")) * UNITS.get(unit, 1) for what, number, unit in rows}
    assert stated == {what: value_of(name) for what, name in ROWS.items()}
