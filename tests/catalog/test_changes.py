import shutil
import time
from datetime import UTC, datetime, timedelta
from random import Random
from unittest import mock

import pytest

from mirror_spider import MirrorError
from mirror_spider.feed.reader import FeedReader
from mirror_spider.simulator import SigningKey
from mirror_spider.store.layout import FEED_HEAD
from tests.support.library import Library


def told(changes):
    return [(change.action, change.arxiv) for change in changes]


def test_a_cursor_gives_each_change_once_across_runs_and_compaction(library, registry):
    random, expected, seen = Random(1), [], []
    cursor = library.changes()[-1].cursor
    for _ in range(6):
        for _ in range(random.randint(1, 6)):
            if random.random() < 0.4:
                library.load(registry.bundle(paper := registry.add()))
                expected.append(("added", paper.arxiv))
            else:
                library.update(paper := random.choice(registry.papers[-2:]))
                expected.append(("updated", paper.arxiv))
        news = library.changes(cursor)
        seen, cursor = seen + news, news[-1].cursor
        assert sorted(told(seen)) == sorted(expected)
    assert len(FeedReader.of_store(library.store).packs()) < len(expected), "packs have been merged"
    assert [change.at for change in seen] == sorted(change.at for change in seen)
    assert library.changes(seen[2].cursor) == seen[3:] and library.changes(cursor) == []
    # Another reader's catalog, made now, finds the same changes.
    assert sorted(told(library.changes(ledger=False))) == sorted(told(library.changes()))


def test_a_cursor_never_skips_after_a_rebuild(library, registry):
    before = library.changes()
    library.update(registry.papers[0])
    library.lose_catalog()
    assert told(library.changes(before[-1].cursor)) == [("updated", registry.papers[0].arxiv)]
    assert set(told(library.changes(before[2].cursor))) > set(told(before[3:]))

    library.store.delete_many([FEED_HEAD])
    library.lose_catalog()
    shutil.rmtree(library.state)
    library.update(registry.papers[1])
    assert {("updated", paper.arxiv) for paper in registry.papers[:2]} < set(
        told(library.changes(before[-1].cursor))
    )


@pytest.mark.parametrize("with_catalog", [False, True])
def test_a_cursor_never_skips_after_a_restore_from_a_backup(library, registry, tmp_path, with_catalog):
    library.changes()
    backup = shutil.copytree(library.home, tmp_path / "backup")
    library.add(lost := registry.add())
    cursor = library.changes()[-1].cursor
    catalogs = {path: path.read_bytes() for path in library.catalogs()}
    shutil.rmtree(library.home)
    shutil.copytree(backup, library.home)
    if not with_catalog:
        for path, body in catalogs.items():
            path.write_bytes(body)

    later = [registry.add(), registry.add()]
    library.add(*later)  # under the serials that the lost paper had, and beyond
    assert {("added", paper.arxiv) for paper in later} <= set(told(library.changes(cursor)))
    with library.open() as mirror:
        assert len(mirror) == 8 and mirror.search(lost.arxiv) == []


@pytest.mark.parametrize("ledger", [True, False])
def test_changes_are_dated_by_the_mirror_and_not_by_the_documents(library, registry, ledger):
    between = datetime.now(UTC) + timedelta(milliseconds=1)
    library.changes(ledger=ledger)
    library.update(registry.papers[3])
    assert len(library.changes("1h", ledger=ledger)) == len(library.changes("2020", ledger=ledger)) == 7
    assert told(library.changes(between, ledger=ledger)) == [("updated", registry.papers[3].arxiv)]
    with pytest.raises(MirrorError, match="not a date, an age or a cursor"):
        library.changes("last month")


def test_notices_are_told_apart_from_corrections(library, registry):
    citing, corrected = registry.papers[1], registry.papers[2]
    cursor = library.changes()[-1].cursor
    library.give_notice(citing, registry.papers[0], [{"type": "retraction"}, "anything \x1b[2J"])
    library.correct(corrected, {"no list": True})

    rows = library.rows("changes", "--after", cursor)
    assert list(rows[0]) == ["at", "cursor", "kind", "action", "pith_number", "arxiv", "title", "what"]
    assert [(row["kind"], row["pith_number"], row["title"], row["what"]) for row in rows] == [
        ("citation_record", citing.pith_number, citing.title, "2 unsigned notices on cited works added"),
        ("bundle", corrected.pith_number, corrected.title, "1 signed correction added"),
    ]
    flagged = [row["arxiv"] for row in library.rows("list", "--notices")]
    assert flagged == [registry.papers[0].arxiv, citing.arxiv, corrected.arxiv]
    out = library.run("show", citing.arxiv, text=True).out
    assert (
        "not on this paper but on a work that it cites" in out and "retraction" in out and "\x1b" not in out
    )
    [notice] = library.run("show", corrected.arxiv).json["notices"]
    assert notice.items() >= {"work": None, "signed": True, "content": {"no list": True}}.items()


def test_show_gives_differences_citations_and_versions(library, registry):
    paper = registry.papers[1]
    assert "no earlier copy" in library.run("show", paper.arxiv, "--diff", text=True).out
    registry.update(paper, record=True)
    library.add(paper, second := registry.new_version(paper))

    shown = library.run("show", f"{paper.arxiv}v1", "--diff").json
    assert shown["versions"] == [
        {"version": "v2", "number": second.number},
        {"version": "v1", "number": paper.number},
    ]
    assert (
        paper.abstract.startswith(shown["paper"]["abstract"][:300]) and paper.arxiv in shown["paper"]["doi"]
    )
    assert [(work["arxiv"], work["held"]) for work in shown["cites"] if work["held"]] == [
        ("2401.00001", True)
    ]
    assert "2401.00003" in [work["arxiv"] for work in shown["cited_by"] if work["held"]]
    changed = {change["kind"]: change["fields"] for change in shown["diff"]}
    [headline] = changed["bundle"]
    assert headline["field"].endswith("paper.headline") and headline["before"] != headline["after"]
    assert changed["record"] and len(shown["record_history"]) == 1
    assert f'+ "{headline["after"]}"' in library.run("show", paper.number, "--diff", text=True).out


def test_a_cursor_skips_nothing_that_an_added_key_brings_to_light(library, registry, tmp_path):
    cursor, old, key = library.changes()[-1].cursor, library.trust, SigningKey()
    library.trust = both = [*old, key.write_trust_file(tmp_path / "new-key.json")]
    hidden, seen = registry.add(), registry.add()
    library.load(registry.bundle(hidden, key=key))
    library.add(seen)
    library.trust = old
    with pytest.warns(RuntimeWarning, match="1 stored document that did not verify"):
        [change] = library.changes(cursor)
    library.trust = both
    assert ("added", hidden.arxiv) in told(library.changes(change.cursor))


def test_an_update_that_was_withdrawn_unseen_is_no_new_paper(library, registry):
    cursor, paper = library.changes()[-1].cursor, registry.papers[0]
    library.update(paper)
    library.run("withdraw", paper.arxiv)
    library.run("restore", paper.arxiv)
    assert sorted(change.action for change in library.changes(cursor)) == ["restored", "updated", "withdrawn"]


def test_a_change_on_a_whole_second_does_not_come_after_a_later_time_in_that_second(tmp_path, registry):
    library, second = Library(tmp_path / "library", registry), int(time.time()) - 5
    with mock.patch.object(time, "time", lambda: float(second)):
        library.add(registry.papers[0])
    assert len(library.changes(datetime.fromtimestamp(second, UTC))) == 1
    assert library.changes(datetime.fromtimestamp(second + 0.5, UTC)) == []


def test_a_notice_that_pith_has_only_observed_again_is_no_change(library, registry):
    cited, citing = registry.papers[:2]
    library.give_notice(citing, cited, [{"type": "retraction", "observed_at": "2026-01-01T00:00:00Z"}])
    cursor = library.changes()[-1].cursor
    registry.cite(registry.add(), citing)
    library.give_notice(citing, cited, [{"type": "retraction", "observed_at": "2026-02-01T00:00:00Z"}])
    (change,) = library.changes(cursor)
    assert "notice" not in change.what
