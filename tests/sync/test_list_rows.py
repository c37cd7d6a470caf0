"""Every row of a list is accounted for, and a broken one weighs the same in each run."""

import gzip
import json

import pytest

from mirror_spider.simulator import faults

EMPTY_FEED = '<rss version="2.0"><channel><title>cs updates</title></channel></rss>'


def test_one_broken_row_is_tolerated_in_the_dry_run_the_run_and_the_retry(mirror, registry):
    papers = [paper.arxiv for paper in registry.papers]
    cells = [*papers, papers[0], "2402.00099", "10.1000/1", "2401.0001"]
    (mirror.home / "papers.csv").write_text("title,arxiv\n" + "".join(f"a,{cell}\n" for cell in cells))
    options = ("--tolerate", "10", "--export", "left.txt")

    plan = mirror.run("backfill", "papers.csv", "--dry-run", *options, text=True).out
    assert "name 9 papers.\nRows that were skipped: 1 with no arXiv id, 1 unreadable, 1 repeated." in plan
    assert "out of scope" not in plan and "Wrote 11 lines" in plan
    assert f"arxiv:{papers[0]}  # not asked for yet" in (mirror.home / "left.txt").read_text()

    result = mirror.run("backfill", "papers.csv", *options)
    assert result.counts == {"stored": 8, "not_found": 1, "failed": 1}
    assert "# 2401.0001 # tolerated: papers.csv:13" in (mirror.home / "left.txt").read_text()
    assert mirror.run("backfill", "left.txt", "--tolerate", "10").json["list"] == {"held": 0, "listed": 1}


def test_an_export_of_only_a_tolerated_row_leaves_nothing_to_retry(mirror, registry):
    (mirror.home / "papers.txt").write_text(f"{registry.papers[0].arxiv}\n2401.0001\n")
    mirror.run("backfill", "papers.txt", "--tolerate", "50", "--export", "left.txt")
    assert mirror.run("backfill", "left.txt").counts == {}


def test_a_watched_feed_may_be_empty(mirror, registry):
    paper, feed = registry.papers[0], mirror.home / "feed.xml"
    feed.write_text(EMPTY_FEED)
    assert mirror.run("sync", "--list", feed).json["rows"]["rows"] == 0
    item = f"<item><guid>oai:arXiv.org:{paper.arxiv}v7</guid></item>"
    feed.write_text(EMPTY_FEED.replace("</channel>", f"{item}</channel>"))
    mirror.run("sync", "--list", feed)
    assert mirror.held() == {paper.number}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_list_that_is_cut_short_is_never_tolerated(mirror, registry, pack):
    lines = (json.dumps({"id": paper.arxiv, "title": paper.title}) + "\n" for paper in registry.papers)
    (mirror.home / "cut").write_bytes(pack("".join(lines).encode())[:-20])
    result = mirror.run("backfill", "cut", "--tolerate", "100", "-q", text=True, code=1)
    assert "A part of the list is missing" in result.err and len(mirror.held()) == 7


def test_one_unreadable_row_among_many_fails_the_run_unless_tolerate_is_given(mirror, registry):
    others = "".join(f"a,10.1000/{n}\n" for n in range(200))
    papers = "".join(f"a,{paper.arxiv}\n" for paper in registry.papers)
    (mirror.home / "papers.csv").write_text(f"title,arxiv\n{papers}a,2401.0001\n{others}")
    command = ("sync", "--list", "papers.csv", "--only", "bundles", "-q")
    assert "papers.csv:10 cannot be read" in mirror.run(*command, text=True, code=1).err
    assert len(mirror.held()) == 8
    mirror.run(*command, "--tolerate", "1")


def test_an_export_gives_each_paper_the_status_that_list_gives(mirror, registry, origin):
    held, forged = registry.papers[:2]
    origin.fail(forged.number, faults.forged())
    (mirror.home / "list.txt").write_text(f"{held.arxiv}\n{forged.arxiv}\n2402.00001\n")
    mirror.run("backfill", "list.txt", "--export", "left.txt", code=1)
    lines = (mirror.home / "left.txt").read_text().splitlines()
    expected = [(f"arxiv:{forged.arxiv}", "failing"), ("arxiv:2402.00001", "missing")]
    assert [(line.split()[0], line.split()[2]) for line in lines] == expected
    for seed, status in expected:
        assert mirror.run("list", seed, code=None).json["status"] == status
