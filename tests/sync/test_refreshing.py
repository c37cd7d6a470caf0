"""Back-off, lists that are kept fresher than the rest, and a mirror that falls behind."""

from collections import Counter
from itertools import pairwise

from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.refresh import Schedule
from mirror_spider.ledger.rows import Fingerprint, StoredDocument
from mirror_spider.limits import DAY
from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry
from tests.support.crawls import bundles_asked, let_time_pass, numbers, write_list

BUNDLES = ("--only", "bundles")
SCHEDULE = Schedule(30 * DAY, 180 * DAY)


def ledger_with(held):
    ledger = Ledger(None)
    for number in held:
        stored = StoredDocument(Kind.BUNDLE, number, Fingerprint(b"", 0, None), "", 0, None, "", "", ())
        ledger.holdings.note(stored, 0, checked_at=0)
    return ledger


def due_on(ledger, day, schedule=SCHEDULE):
    return list(ledger.refresh.due(schedule, day * DAY + 1))


def test_each_document_doubles_its_own_interval_until_it_changes():
    number = "7" * 26
    ledger, checks = ledger_with([number]), {kind: [] for kind in Kind}
    for day in range(800):
        if due_on(ledger, day):
            now = day * DAY
            kinds = ledger.refresh.kinds_due(SCHEDULE, now + 1, number)
            changed = {
                kind: kind == Kind.CITATION_RECORD or (kind, day) == (Kind.RECORD, 210) for kind in kinds
            }
            ledger.refresh.back_off(number, now, changed)
            if Kind.BUNDLE in kinds:
                ledger.refresh.mark_checked(number, now, "source")
            for kind in kinds:
                checks[kind].append(day)
    assert checks[Kind.BUNDLE] == [30, 90, 210, 390, 570, 750]
    assert checks[Kind.RECORD] == [30, 90, 210, 240, 300, 420, 600, 780]
    assert checks[Kind.CITATION_RECORD] == list(range(30, 800, 30))


def test_records_that_came_together_come_due_apart_and_none_late():
    held = numbers(Registry(papers=200).papers)
    ledger = ledger_with(held)
    due = [len(due_on(ledger, day)) for day in range(31)]
    assert (due[15], due[30]) == (0, 200)
    assert max(later - earlier for earlier, later in pairwise(due)) <= 25
    assert not due_on(ledger, 29, Schedule(30 * DAY))


def test_a_refresh_asks_only_for_the_documents_that_are_due(mirror, origin, registry):
    origin.validators = True
    cited, citing = registry.papers[:2]

    def asked_after(days):
        let_time_pass(mirror, days * DAY)
        origin.clear_log()
        result = mirror.run("sync", "--refresh-max", "180d")
        return result.counts, Counter((request.path.split("/")[-1], request.status) for request in origin.log)

    mirror.run("sync", cited.number)
    registry.cite(citing, cited)
    assert asked_after(31)[0] == {"updated": 1}
    counts, asked = asked_after(31)
    assert counts == {"unchanged": 1} and asked == {("robots.txt", 404): 1, ("citation-record.json", 304): 1}
    assert mirror.run("status").json["refresh"]["due"] == 0
    registry.update(cited)
    counts, asked = asked_after(30)
    assert counts == {"updated": 1} and asked["citation-record.json", 304] == 1


def test_a_list_can_be_kept_fresher_than_the_rest_without_changing_what_is_called_due(
    mirror, origin, registry
):
    mirror.run("sync", "--list", write_list(mirror, [*registry.papers, "2402.00001"]), *BUNDLES)
    two = ("--list", write_list(mirror, [registry.papers[0], registry.papers[1].arxiv]))
    let_time_pass(mirror, 3 * DAY)
    options = (*two, "--listed-only", "--refresh-after", "1d")
    assert mirror.run("sync", *options, "--dry-run").json["dry_run"]["due"] == 2
    origin.clear_log()
    assert mirror.run("sync", *options).counts == {"unchanged": 2}
    assert set(bundles_asked(origin)) == numbers(registry.papers[:2]) and not origin.requests("2402.00001")
    assert mirror.run("sync", *options).counts == {}
    mirror.run("sync", "--listed-only", code=2)

    def due_after_sync(period):
        mirror.run("sync", "--refresh-after", period, "--limit", "0")
        return mirror.run("status").json["refresh"]["due"]

    assert [due_after_sync(period) for period in ("1s", "2d", "2d")] == [0, 0, 6]


def test_falling_behind_is_said_even_under_q(mirror, registry):
    mirror.run("sync", *numbers(registry.papers), *BUNDLES)
    let_time_pass(mirror, 70 * DAY)
    said = mirror.run("sync", "--limit", "1", "-q", text=True).err
    assert "cannot keep up" in said and "--limit" in said and "--refresh-max" in said


def test_widening_what_is_kept_fetches_the_rest(mirror, registry):
    listed = write_list(mirror, registry.papers)
    mirror.run("backfill", listed, *BUNDLES)
    assert mirror.run("backfill", listed, "--only", "all", "--dry-run").json["dry_run"]["due"] == 8
    assert mirror.run("backfill", listed, "--only", "all").counts == {"updated": 8}
    assert mirror.held(Kind.RECORD) == numbers(registry.papers) and len(mirror.keys("paper/")) == 8
