import csv

import pytest

from mirror_spider.catalog.csv_cells import text_cell
from mirror_spider.catalog.open_catalog import open_catalog
from mirror_spider.catalog.record_rows import stored
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults
from mirror_spider.simulator.registry import NOWHERE
from mirror_spider.store.layout import FEED_FILES, Role, key_for


def test_a_list_comes_back_row_for_row_with_the_reason_for_each(library, registry):
    held = registry.add("2401.10000", title='=HYPERLINK("x")\x1b[2J', category="cs.AI")
    failing, outside, waiting = (registry.add(category=name) for name in ("cs.AI", "math.CO", "cs.AI"))
    with Site(registry) as library.source:
        library.source.fail(failing.number, faults.forged())
        asked = (held.arxiv, failing.arxiv, outside.arxiv, "2401.09999")
        library.run("backfill", *asked, "--category", "cs.*", code=1)
        library.run("backfill", waiting.arxiv, "--limit", "0", code=None)
    library.run("withdraw", registry.papers[0].arxiv, "--reason", "asked")
    expected = [
        (held.arxiv, "held"),
        (failing.arxiv, "failing"),
        (outside.arxiv, "out_of_scope"),
        (waiting.arxiv, "pending"),
        ("2401.09999", "missing"),
        (registry.papers[0].arxiv, "withdrawn"),
        ("2401.08888", "unknown"),
        ("2401.1", "unreadable"),
        ("", "out_of_scope"),
        (f"https://arxiv.org/abs/{held.arxiv}", "held"),
    ]
    with (library.home / "mine.csv").open("w", newline="", encoding="utf-8-sig") as file:
        notes = ([f"Née\n{index}", given, "@SUM(A1)"] for index, (given, _) in enumerate(expected))
        csv.writer(file, delimiter=";").writerows([["title", "arXiv ID", "Note"], *notes])

    table = library.table("list", "--list", "mine.csv", env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert [row["status"] for row in table] == [status for _, status in expected]
    assert [row["title (2)"] for row in table] == [f"Née\n{index}" for index in range(10)]
    assert all(
        bool(row["reason"]) == (row["status"] != "held") and row["Note"] == "'@SUM(A1)" for row in table
    )
    first = table[0]
    assert first["input"] == first["arxiv"] == first["arXiv ID"] == "arXiv:2401.10000"
    assert (first["pith_number"], first["version"], first["level"]) == (held.pith_number, "1", "signed")
    assert first["title"] == '\'=HYPERLINK("x")\\x1b[2J' and first["last_checked"] and first["last_changed"]

    rows = library.rows("list", "--list", "mine.csv", "--status", "missing,Out of scope")
    assert [row["input"] for row in rows[:2]] == [outside.arxiv, "2401.09999"] and len(rows) == 3
    assert [row["arxiv"] for row in library.rows("list", "--status", "missing")] == ["2401.09999"]
    assert "\x1b" not in library.run("list", "--list", "mine.csv", text=True).out

    # Our own CSV works as a list.
    (library.home / "ours.csv").write_text(library.run("list", "--list", "mine.csv", "--csv", text=True).out)
    again = [row["status"] for row in library.rows("list", "--list", "ours.csv")]
    assert again[:7] == [status for _, status in expected[:7]] and len(again) == 10


def test_filters_come_from_flags_and_never_from_the_settings_of_sync(library, registry):
    library.add(
        old := registry.add("hep-th/9802116"), new := registry.add(category="q-bio.NC", cross=["nlin.CD"])
    )
    (library.home / "sync.toml").write_text(
        'list = "absent.txt"\ncategory = "math.*"\nsince = "2030"\nlimit = 1\ncolumn = "id"\nexport = "x"\n'
    )

    def listed(*arguments):
        return [
            row["arxiv"]
            for row in library.rows(
                "list", *arguments, "--config", "sync.toml", env={"MIRROR_SPIDER_LIMIT": "2"}
            )
        ]

    assert listed() == [paper.arxiv for paper in (*registry.papers[:6], new, old)]
    assert listed("--category", "NLIN.*") == [new.arxiv] and old.arxiv not in listed("--since", "1999")
    assert listed("--list", "arxiv:2401", "--limit", "7") == listed("--since", "2024")
    assert len(library.rows("search", "simulated", "--config", "sync.toml")) == 8
    assert len(library.rows("changes", "--config", "sync.toml")) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "--status", "lost"], "one of held, gone"),
        (["list", "--csv"], "--csv and --json"),
        (["list", "--since", "soon"], "--since is not valid"),
        (["list", "--list", "http://127.0.0.1:0/list.txt"], "does not fetch"),
        (["list", "--status", "gone", "--state", "elsewhere"], "Only the mirror's ledger knows"),
        (["export", "out"], "needs --as"),
    ],
)
def test_wrong_usage_names_its_cause(library, arguments, message):
    assert message in library.run(*arguments, code=2).err


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("+1+cmd|' /C calc'!A0", "'+1+cmd|' /C calc'!A0"),
        ("\t =1", "'\t =1"),
        ("\r=1", "\\r=1"),
        ("a;=1+1", "a;'=1+1"),
        ("\x9b31m\u202e", "\\x9b31m\\u202e"),
        ("-12.5", "-12.5"),
        ("x = -1; y", "x = -1; y"),
    ],
)
def test_a_cell_stays_text(cell, written):
    assert text_cell(cell) == written


def test_a_record_that_goes_at_the_source_and_comes_back(library, registry):
    paper, refresh = registry.papers[2], ("sync", "--refresh-after", "0s")
    cursor = library.changes()[-1].cursor
    registry.origin = NOWHERE  # or the site's address in each document's links would be news
    with Site(registry) as library.source:
        library.source.fail(paper.number, faults.status(404))
        library.run(*refresh, code=None)
        [row] = library.rows("list", "--status", "gone")
        assert (row["title"], row["status"]) == (paper.title, "gone") and row in library.rows("list")
        assert "the sources no longer have it" in library.run("show", paper.arxiv, text=True).out
        [gone] = library.changes(cursor)
        library.source.heal()
        library.run(*refresh)
    [back] = library.changes(gone.cursor)
    assert [(change.action, change.title) for change in (gone, back)] == [
        ("gone", paper.title),
        ("restored", paper.title),
    ]
    assert library.rows("list", "--status", "gone") == []


def test_a_bundle_that_a_run_found_lost_is_not_listed_as_held(library, registry):
    paper = registry.papers[0]
    library.changes()
    copies = [key_for(role, paper.number) for role in (Kind.BUNDLE, Role.BUNDLE_COPY)]
    library.store.delete_many(copies + library.keys(FEED_FILES))
    library.run("audit", "--repair", "--offline", code=1)
    [row] = library.rows("list", "--status", "failing", code=None)
    assert (row["arxiv"], row["reason"]) == (paper.arxiv, "the store has lost its bundle")


def test_a_long_listing_has_each_record_once(library, registry):
    with open_catalog(library.context("list").config) as catalog:
        catalog.refresh()
        made_up = [(f"{n:026}", f"2402.{n // 7:05}" if n % 50 else None, n % 7 or None) for n in range(2500)]
        with catalog.db.transaction():
            catalog.db.executemany(
                "INSERT INTO papers (number, pith_number, paper, version) VALUES (?1, ?1, ?2, ?3)", made_up
            )
        numbers = [row.number for row in stored(catalog)]
    assert len(numbers) == len(set(numbers)) == 2506


def test_a_shared_citation_record_makes_no_other_version_held(library, registry):
    first, lost = registry.papers[:2]
    library.add(second := registry.new_version(first))
    assert len(library.rows("list", "--limit", "9" * 30)) == 7
    library.run("withdraw", second.number)
    library.store.delete_many([key_for(role, lost.number) for role in (Kind.BUNDLE, Kind.RECORD)])
    seeds = (f"{first.arxiv}v2", f"{first.arxiv}v9", lost.arxiv)
    shown = [library.run("show", seed, code=1).json for seed in seeds]
    assert [(each["held"], each["withdrawn"]) for each in shown] == [
        (False, True),
        (False, False),
        (False, False),
    ]
    assert library.rows("list", seeds[0])[0]["status"] == "withdrawn"


def test_a_held_record_whose_check_failed_is_among_the_failing(library, registry):
    paper = registry.papers[2]
    with Site(registry) as library.source:
        library.source.fail(paper.number, faults.forged())
        library.run("sync", "--refresh-after", "0s", code=None)
    [row] = library.rows("list", "--status", "failing")
    assert (row["arxiv"], row["status"]) == (paper.arxiv, "held") and "last check failed" in row["reason"]


@pytest.mark.parametrize("status", ["gone", "missing", "pending", "out_of_scope", "failing"])
def test_no_command_gives_good_news_about_what_only_a_ledger_could_know(library, status):
    library.state = library.home / "elsewhere"
    for command in (["list"], ["search", "simulated"], ["export", "out", "--as", "csv"], ["snapshot", "s"]):
        code = 1 if (command, status) == (["list"], "failing") else 2
        assert "Only the mirror's ledger knows" in library.run(*command, "--status", status, code=code).err


def test_copies_that_do_not_verify_are_listed_without_a_ledger(library):
    library.state, library.trust = library.home / "elsewhere", []
    assert len(library.rows("list", "--status", "failing", code=1)) == 6
