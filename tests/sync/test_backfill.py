"""`backfill` through the real command: the forms of a list, resuming, estimates, exports and scope."""

import gzip
import json
import logging
import os

import pytest

from mirror_spider.cli import logs
from mirror_spider.config import Config
from mirror_spider.simulator import Site, faults
from tests.support.crawls import bundles_asked, numbers, write_list

BUNDLES = ("--only", "bundles")


def sitemap(root, item, addresses):
    items = "".join(f"<{item}><loc>{address}</loc></{item}>" for address in addresses)
    return (
        f'<?xml version="1.0"?><{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{items}</{root}>'
    )


def test_every_form_of_list_is_read(mirror, origin, registry):
    def ids(count=2):
        return [registry.add().arxiv for _ in range(count)]

    def rows(pattern, ending="\n"):
        return "".join(pattern.format(arxiv) + ending for arxiv in ids())

    def pages():
        return sitemap("urlset", "url", [f"{origin.url}/pith/{registry.add().number}" for _ in range(2)])

    unlisted = numbers(registry.papers)
    served = mirror.home / "served"
    served.mkdir()
    files = {
        "plain.txt": ("# mine\r\r" + rows("ARXIV:{0}\r{0}", "\r")).encode("utf-8-sig"),
        "excel.csv": ("Reading list\r\n\r\nTitle;arXiv ID\r\n" + rows("Café;{}", "\r\n")).encode("cp1252"),
        "unicode.tsv": ("title\twhere\n" + rows("After 2401.00001\tarxiv.org/abs/{}")).encode("utf-16"),
        "array.json": json.dumps([{"id": arxiv} for arxiv in ids()]).encode(),
        "snapshot.jsonl.gz": gzip.compress(rows('{{"id": "{}", "abstract": "See 2401.00002"}}').encode()),
        "sitemap.xml": pages().encode(),
    }
    for name, content in files.items():
        (mirror.home / name).write_bytes(content)
    with Site.static(served) as web:
        (served / "list.txt.gz").write_bytes(gzip.compress(rows("{}").encode()))
        (served / "a.xml").write_text(pages())
        (served / "b.xml.gz").write_bytes(gzip.compress(pages().encode()))
        children = [f"{web.url}/a.xml", f"{web.url}/b.xml.gz"]
        (served / "index.xml").write_text(sitemap("sitemapindex", "sitemap", children))
        first, _, last = ids(3)
        for serial in (1, 2, 7):
            registry.add(f"2412.{serial:05}")
        piped = gzip.compress(rows("{}").encode())
        lists = [*files, "-", f"{web.url}/list.txt.gz", f"{web.url}/index.xml", f"arxiv:{first}..{last}"]
        result = mirror.run("backfill", *lists, "arxiv:2412", *BUNDLES, stdin=piped)
    wanted = numbers(registry.papers) - unlisted
    assert mirror.held() == wanted
    assert sorted(bundles_asked(origin)) == sorted(wanted)
    gaps, miss_run, probes = 4, 50, 65
    assert result.counts == {"stored": len(wanted), "not_found": gaps + miss_run + probes}


def test_a_column_can_be_named(mirror, registry):
    one, other = registry.papers[:2]
    listed = write_list(mirror, ["left,right", f"{one.arxiv},{other.arxiv}"])
    mirror.run("backfill", listed, "--column", "right")
    assert mirror.held() == {other.number}


@pytest.mark.parametrize("case", ["no ids", "no such URL", "export folder", "export pipe"])
def test_wrong_usage_changes_nothing(mirror, origin, registry, case):
    os.mkfifo(mirror.home / "pipe")
    good = write_list(mirror, registry.papers, "good.txt")
    arguments = {
        "no ids": [good, write_list(mirror, ["title,year", "On things,2020"])],
        "no such URL": [f"{origin.url}/papers.txt"],
        "export folder": [good, "--export", "absent/left.txt"],
        "export pipe": [good, "--export", "pipe"],
    }
    mirror.run("backfill", *arguments[case], code=2)
    assert not mirror.folder.exists() and not bundles_asked(origin)


def test_leftovers_are_counted_and_exported_as_a_list(mirror, origin, registry):
    good, failing = registry.papers[:2]
    origin.fail(failing.number, faults.forged())
    cells = [
        good.arxiv,
        "2401.0001",
        failing.arxiv,
        "2401.00099",
        "10.1000/xyz",
        "",
        "",
        "10.1000/XYZ",
        "2401.0001",
    ]
    listed = write_list(mirror, ["title,arxiv", *(f"A title,{cell}" for cell in cells)], "papers.csv")
    result = mirror.run("backfill", listed.name, "--export", "left.txt", code=1)
    assert result.counts == {"stored": 1, "not_found": 1, "failed": 2}
    assert result.json["skipped"]["out_of_scope"] == 3
    unreadable = [problem for problem in result.json["problems"] if problem["reason"] == "unreadable_id"]
    assert [problem["url"] for problem in unreadable] == ["papers.csv:3", "papers.csv:10"]
    assert "spreadsheet" in unreadable[0]["detail"]

    mirror.run("sync", "--export", "ledger.txt")
    exported = {line.split()[0] for line in (mirror.home / "ledger.txt").read_text().splitlines()}
    assert exported == {f"arxiv:{failing.arxiv}", "arxiv:2401.00099"}

    origin.heal()
    result = mirror.run("backfill", "left.txt", code=1)
    assert result.counts == {"stored": 1, "failed": 1}
    assert result.json["list"] == {"held": 1, "listed": 2}


def test_a_miss_that_waits_its_turn_is_explained_and_can_be_asked_for_at_once(mirror, registry):
    assert mirror.run("backfill", "arxiv:2402.00001..2402.00003").json["known_misses"] == 0
    late = registry.add("2402.00001")
    listed = write_list(mirror, ["2402.00001", "2402.00002"])
    waiting = mirror.run("backfill", listed, text=True).out
    assert "2 papers that no source had" in waiting and "--retry-now" in waiting
    assert not mirror.held()
    assert mirror.run("backfill", listed, "--refresh-after", "0s").json["known_misses"] == 0
    assert mirror.held() == {late.number}


def test_a_dry_run_foretells_what_resuming_takes(mirror, origin, registry):
    listed = write_list(mirror, [paper.arxiv for paper in registry.papers])
    assert "8 new" in mirror.run("backfill", listed, "--dry-run", text=True).out
    assert not origin.log and not mirror.folder.exists() and not mirror.state.exists()

    assert mirror.run("backfill", listed, "--limit", "3").counts == {"stored": 3}
    plan = mirror.run("backfill", listed, "--dry-run", "--rate", "2").json["dry_run"]
    assert (plan["new"], plan["held"], plan["seconds"]) == (5, 3, plan["requests"] / 2)
    assert mirror.run("sync", "--dry-run").json["dry_run"]["requests"] == plan["requests"]

    def stored_bytes():
        return sum(path.stat().st_size for path in mirror.folder.rglob("*") if path.is_file())

    before = stored_bytes()
    origin.clear_log()
    assert mirror.run("backfill", listed).counts == {"stored": 5}
    assert sorted(bundles_asked(origin)) == sorted(numbers(registry.papers[3:]))
    assert len(origin.log) - len(origin.requests("robots.txt")) == plan["requests"]
    assert plan["bytes"] == pytest.approx(stored_bytes() - before, rel=0.3)


def test_a_month_resumes_past_a_stretch_that_failed(mirror, origin, registry):
    origin.fail(lambda path: any(f"2401.0000{n}" in path for n in (3, 4)), faults.status(500))
    command = ("backfill", "arxiv:2401", "--miss-run", "2", *BUNDLES)
    mirror.run(*command, code=1)
    origin.heal()
    mirror.run(*command)
    assert mirror.held() == numbers(registry.papers)


@pytest.mark.parametrize("command", [["backfill"], ["sync", "--list"]])
def test_a_list_that_takes_longer_to_read_than_the_run_has_is_a_failure(mirror, command):
    (mirror.home / "left.txt").write_text("earlier")
    options = "--max-time", "0s", "--export", "left.txt", "-q"
    result = mirror.run(*command, "arxiv:2401.00001..2401.09000", *options, code=1)
    assert "raise --max-time" in result.err and "list" not in result.json
    mirror.run("status", "--max-age", "1d", code=1)
    assert (mirror.home / "left.txt").read_text() == "earlier"


def test_category_and_since_choose_what_is_kept_until_given_again(mirror, origin, registry):
    kept = registry.add(category="cs.CL", cross=[], submitted="2024-01-20")
    early = registry.add(category="cs.AI", cross=[], submitted="2024-01-02")
    other = registry.add(category="math.GT", cross=[], submitted="2024-01-20")
    listed = write_list(mirror, [kept, early, other])
    result = mirror.run("backfill", listed, "--category", "cs.*", "--since", "2024-01-10")
    assert mirror.held() == {kept.number} and result.json["skipped"]["out_of_scope"] == 2
    origin.clear_log()
    mirror.run("backfill", listed)
    assert not origin.log
    assert mirror.run("backfill", listed, "--since", "all", "--dry-run").json["dry_run"]["new"] == 2
    mirror.run("backfill", listed, "--since", "all")
    assert mirror.held() == {kept.number, early.number}


def test_progress_shows_the_rate_and_the_time_left(monkeypatch, caplog):
    now = 0.0
    monkeypatch.setattr(logs, "time", type("Clock", (), {"monotonic": lambda: now}))
    caplog.set_level(logging.INFO, "mirror_spider.progress")
    with logs.showing_progress(Config(log_format="json")) as progress:
        progress.update("Fetching", 0, 1000)
        now = 50.0
        progress.update("Fetching", 200, 1000)
    (line,) = caplog.messages
    assert line.startswith("Fetching: 200 of 1,000 records, 4.0 a second, 3") and line.endswith(" left")
