"""What only some mirrors of the earlier releases have, and migrations that cannot run in peace."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults
from mirror_spider.store.layout import DESCRIPTOR
from tests.follow.test_follow_signed import KeyPair
from tests.support.backups import Backup
from tests.support.cli import COMMAND, Mirror, obey_permissions
from tests.support.damage import contents, documents, key_of, numbers, packs_of, write_list

SOURCE_ONLY = ("--hints", "none")

#: The command, which kills itself when it is about to call a function for the n-th time.
KILLED_AT = """\
import os, signal, sys
from mirror_spider.cli.app import main
from mirror_spider.migrations import ledger_1
from mirror_spider.mirror import state

name, calls = sys.argv.pop(1), int(sys.argv.pop(1))
module = state if hasattr(state, name) else ledger_1
original = getattr(module, name)

def counted(*arguments, **options):
    global calls
    calls -= 1
    if not calls:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments, **options)

setattr(module, name, counted)
main()
"""


def current(mirror):
    return {key: body for key, body in documents(mirror).items() if not key.startswith("history/")}


def test_a_follower_gets_what_was_pending_or_ignored(mirror, follower, registry, second_release):
    updated, edited, pending, ignored = papers = registry.papers[:4]
    mirror.program = follower.program = second_release.command
    mirror.run("sync", updated.number, edited.number)
    with Site.static(mirror.folder) as site:
        follower.run("follow", site.url, *SOURCE_ONLY)
        registry.update(updated)
        registry.update(edited, bundle=False, record=True, citation_record=True)
        mirror.run("sync", *numbers(papers))
        for name in (".zst", updated.number, edited.number, edited.arxiv, pending.number):
            site.fail(name, faults.status(404))
        follower.run("follow", site.url, "--ignore", ignored.number, *SOURCE_ONLY, code=1)

        follower.program = COMMAND
        follower.run("follow", site.url, "--ignore", ignored.number, *SOURCE_ONLY, code=1)
        site.heal()
        follower.run("follow", site.url, *SOURCE_ONLY)
    assert current(follower) == current(mirror)


def test_a_paper_of_an_archive_that_the_first_release_did_not_know(mirror, registry, first_release):
    paper = registry.add("q-bio/0401001")
    mirror.run("sync", paper.number, program=first_release.command)
    assert not mirror.held(Kind.CITATION_RECORD)
    mirror.run("sync")
    assert mirror.held(Kind.CITATION_RECORD) == {paper.arxiv}
    assert mirror.run("withdraw", paper.arxiv).json["records"] == [paper.number]


def test_a_signed_feed_with_more_packs_and_more_withdrawals(mirror, follower, registry, second_release):
    papers = [registry.papers[0], registry.add("q-bio/0401001"), registry.add("alg-geom/9701001")]
    pair = KeyPair(mirror.home / "feed.pem")
    private, public = pair.private, pair.public
    mirror.program = second_release.command
    mirror.run("sync", *numbers(papers), "--feed-key", private)
    mirror.run("withdraw", papers[2].arxiv, "--feed-key", private)
    assert json.loads(mirror.store.read(".well-known/pith/feed.json"))["more_packs"]
    follower.run("follow", mirror.folder, "--upstream-key", public)
    assert current(follower) == current(mirror)
    assert follower.run("status").json["withdrawn"] == [f"arxiv:{papers[2].arxiv}"]

    mirror.program = COMMAND
    mirror.run("sync", code=2)
    mirror.run("restore", papers[2].arxiv, "--feed-key", private)
    follower.run("follow", mirror.folder, "--upstream-key", public)
    assert current(follower) == current(mirror) and len(follower.held()) == 3
    assert mirror.run("audit").json["faults"] == []


def test_a_doi_that_was_stored_with_its_separator(mirror, registry, second_release):
    paper = registry.papers[0]
    mirror.run("sync", paper.number, program=second_release.command)
    with closing(sqlite3.connect(mirror.state / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("INSERT INTO dois VALUES ('10.1000/held;', ?)", (paper.arxiv,))
    listed = mirror.home / "dois.txt"
    listed.write_text("10.1000/held\n")
    assert json.loads(mirror.run("list", "--list", listed).out)["status"] == "held"


def test_a_loss_that_was_noted_is_fetched_again(mirror, registry, origin, second_release):
    lost, kept = registry.papers[:2]
    mirror.program = second_release.command
    mirror.run("sync", lost.number, kept.number)
    gone = [key for key in documents(mirror) if lost.number in key]
    mirror.store.delete_many([*gone, *packs_of(mirror)])
    origin.fail(lost.number, faults.forged())
    mirror.run("sync", code=1)

    mirror.program = COMMAND
    assert mirror.run("status").json["lost"] == 2
    origin.heal()
    mirror.run("sync")
    assert mirror.store.read(key_of(lost)) and mirror.run("audit").json["faults"] == []


def test_restore_needs_the_private_copy_of_one_version_of_several(mirror, registry, second_release):
    first = registry.papers[0]
    mirror.run("sync", first.number, registry.new_version(first).number, program=second_release.command)
    mirror.run("withdraw", first.number, program=second_release.command)
    mirror.run("sync")
    assert "nothing was lifted" in mirror.run("restore", first.number, "--state", "other", code=2).err
    assert mirror.run("restore", first.number).json["restored"] == [first.number]


def test_a_queue_from_before_the_upgrade_is_missed_in_another_state_folder(mirror, registry, second_release):
    mirror.run(
        "backfill", write_list(mirror, registry.papers), "--limit", "3", program=second_release.command
    )
    mirror.run("sync", "--limit", "1")
    assert "another state folder" in mirror.run("sync", "--state", "other", code=1).err
    assert mirror.run("sync").json["held"] == 8
    mirror.run("sync", "--state", "other")


def test_a_store_that_was_moved_before_the_upgrade_finds_its_state(mirror, registry, release):
    paper, mirror.state = registry.papers[0], None
    mirror.run("sync", paper.number, program=release.command)
    mirror.run("withdraw", paper.arxiv, program=release.command)
    mirror.move(mirror.home / "renamed")
    assert mirror.run("restore", paper.arxiv).json["restored"] == [paper.number]


def test_a_state_in_a_bucket_on_another_machine(tmp_path, registry, origin, second_release, minio_bucket):
    mirror = Mirror(tmp_path, registry, origin, minio_bucket, second_release.command)
    mirror.state = f"s3://{minio_bucket.name}/state"
    mirror.run("sync", *numbers(registry.papers[:2]))
    whole = documents(mirror)
    mirror.run("withdraw", registry.papers[0].arxiv)

    mirror.program = COMMAND
    elsewhere = {"XDG_STATE_HOME": tmp_path / "elsewhere"}
    assert mirror.run("status", env=elsewhere).json["held"] == 1
    mirror.store.delete_many([DESCRIPTOR])
    mirror.run("restore", registry.papers[0].arxiv, env=elsewhere)
    assert documents(mirror) == whole


def test_a_reader_with_read_rights_alone_obeys_the_withdrawals_in_an_old_ledger(
    mirror, registry, second_release
):
    withdrawn, kept = registry.papers[:2]
    mirror.run("sync", withdrawn.number, kept.number, program=second_release.command)
    backup = Backup(mirror)
    mirror.run("withdraw", withdrawn.number, program=second_release.command)
    backup.restore(ledger=False)
    for path in (mirror.state, mirror.folder, *mirror.state.rglob("*"), *mirror.folder.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = contents(mirror.state)

    status = mirror.run("status", preexec_fn=obey_permissions).json
    assert (status["held"], status["withdrawn"]) == (1, [withdrawn.number])
    listed = mirror.run("list", preexec_fn=obey_permissions).out
    assert kept.number in listed and withdrawn.number not in listed
    assert contents(mirror.state) == before


@pytest.mark.parametrize("moment", [("migrate_values", 1), ("delete_database", 2)], ids=["filling", "filled"])
def test_a_kill_during_the_migration_loses_nothing(mirror, registry, origin, second_release, moment):
    withdrawn = registry.papers[0]
    mirror.run(
        "backfill", write_list(mirror, registry.papers), "--limit", "3", program=second_release.command
    )
    backup = Backup(mirror)
    mirror.run("withdraw", withdrawn.number, program=second_release.command)
    backup.restore(ledger=False)  # so that only the ledger knows the withdrawal

    command = [sys.executable, "-c", KILLED_AT, *map(str, (*moment, *mirror.arguments("sync")))]
    assert subprocess.run(command, cwd=mirror.home, check=False).returncode == -signal.SIGKILL
    assert mirror.run("status").json["queued"] == 5
    origin.clear_log()
    assert mirror.run("sync").json["held"] == 7 and not origin.requests(withdrawn.number)
    assert mirror.run("restore", withdrawn.number).json["restored"] == [withdrawn.number]
    assert not [name for name in os.listdir(mirror.state) if "migrated" in name]
