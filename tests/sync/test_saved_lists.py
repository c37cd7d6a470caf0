"""A mirror that knows its job: saved lists, and true counts of them."""

import json
import shutil

import pytest

from mirror_spider.config import Config
from mirror_spider.mirror.opening import reading
from mirror_spider.mirror.store_size import measure_store
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults, forge
from mirror_spider.store.layout import DESCRIPTOR
from tests.support.cli import Mirror
from tests.support.damage import contents, numbers, write_list

COUNTS = ("listed", "held", "missing", "pending", "failing")


def lists_of(mirror, code=0):
    lists = mirror.run("status", code=code).json["lists"]
    return {each["name"]: tuple(each[count] for count in COUNTS) for each in lists}


def in_store(mirror):
    return b"".join(body for body, _ in contents(mirror.folder).values())


@pytest.fixture
def metadata(origin):
    return ("--arxiv-metadata", origin.oai_url)


def test_a_plain_sync_keeps_each_list_with_its_own_settings(mirror, registry, metadata):
    first, second, cited, unlisted = registry.papers[:4]
    table = mirror.home / "private-table.csv"
    table.write_text(f"ours,theirs\n{first.arxiv},{unlisted.arxiv}\n")
    in_category = [registry.add(category="cs.DL")]
    mirror.run("sync", "--list", "arxiv:cs.dl", *metadata)
    assert mirror.run("sync", "--list", table.name, "--column", "ours").json["saved_lists"] == [str(table)]

    table.write_text(table.read_text() + f"{second.arxiv},{cited.arxiv}\n")
    in_category.append(registry.add(category="cs.DL"))
    registry.add(category="cs.DL", in_pith=False)
    result = mirror.run("sync")
    assert mirror.held() == set(numbers([first, second, *in_category]))
    assert (result.json["problem_count"], result.counts["not_found"]) == (0, 1)
    assert lists_of(mirror) == {"arxiv:cs.DL": (3, 2, 1, 0, 0), str(table): (2, 2, 0, 0, 0)}
    assert json.loads(mirror.store.read(DESCRIPTOR))["lists"] == [{"name": "arxiv:cs.DL", "depth": 0}]
    assert b"private-table" not in in_store(mirror)

    assert "not a saved list" in mirror.run("sync", "--forget-list", "arxiv:cs.AI", code=2).err
    mirror.run("sync", "--forget-list", "arxiv:cs.DL")
    registry.add(category="cs.DL")
    assert mirror.run("sync").counts == {} and list(lists_of(mirror)) == [str(table)]
    assert mirror.run("sync", "--forget-list", "all").json["held"] == 4 and not lists_of(mirror)


def test_a_greater_depth_on_a_held_list_takes_effect_once(mirror, registry, origin):
    listed, cited = registry.add(), registry.add()
    registry.cite(listed, cited)
    file = write_list(mirror, [listed])
    mirror.run("sync", "--list", file)
    mirror.run("sync", "--list", file, "--depth", "1")
    assert cited.number in mirror.held()

    later, cited_later = registry.add(), registry.add()
    registry.cite(later, cited_later)
    write_list(mirror, [listed, later])
    mirror.run("sync")
    assert cited_later.number in mirror.held()
    assert mirror.run("sync").json["requests"] == 0


def test_a_file_that_is_gone_gives_its_last_ids_and_one_that_is_spoilt_fails(mirror, registry):
    file = write_list(mirror, registry.papers)
    mirror.run("sync", "--list", file, "--limit", "3")
    assert lists_of(mirror) == {str(file): (8, 3, 0, 5, 0)}
    file.unlink()
    result = mirror.run("sync", "-q")
    assert "ids last read" in result.err and result.json["list"] == {"held": 8, "listed": 8}
    file.write_text("Please log in.")
    assert "Found no ids" in mirror.run("sync", code=1).err
    file.write_text("arxiv:cs.ML")
    assert "ids last read" in mirror.run("sync", code=1).err
    assert lists_of(mirror) == {str(file): (8, 8, 0, 0, 0)}
    file.unlink()
    mirror.run("sync", "--forget-list", file.name)
    assert not lists_of(mirror)


@pytest.mark.parametrize("way_out", ["--list", "--forget-list", "lost"])
def test_after_a_lost_state_categories_go_on_and_other_lists_fail_the_run(
    mirror, registry, metadata, way_out
):
    file = write_list(mirror, registry.papers[:1])
    registry.add(category="cs.DL")
    mirror.run("sync", "--list", "arxiv:cs.DL", "--list", file, *metadata)
    shutil.rmtree(mirror.state)
    assert lists_of(mirror, code=1) == {"arxiv:cs.DL": (None,) * 5}

    new = registry.add(category="cs.DL")
    assert "1 saved list that only another" in mirror.run("sync", "--retry-now", *metadata, code=1).err
    assert new.number in mirror.held() and mirror.run("status", code=1).json["lost_lists"] == 1
    mirror.run("sync", *metadata, *(("--forget-list", "lost") if way_out == "lost" else (way_out, file)))
    mirror.run("sync", *metadata)
    assert (str(file) in lists_of(mirror)) == (way_out == "--list")


def test_what_cannot_or_must_not_be_read_again_is_not_saved(mirror, registry, tmp_path):
    (tmp_path / "www").mkdir()
    file = write_list(mirror, registry.papers[:2]).rename(tmp_path / "www/list.txt")
    mirror.run("backfill", file)
    mirror.run("sync", "--list", file, "--dry-run")
    for pipe in ("-", "/dev/stdin"):
        mirror.run("sync", "--list", pipe, stdin=file.read_bytes())
    assert not lists_of(mirror)

    with Site.static(file.parent) as site:
        mirror.run("sync", "--list", site.url.replace("://", "://me:s3cret@") + "/list.txt?token=s3cret")
        site.fail("list.txt", faults.status(401))
        assert "Credentials are never saved" in mirror.run("sync").err
    assert list(lists_of(mirror).values()) == [(2, 2, 0, 0, 0)]
    assert not any(b"s3cret" in body for body, _ in contents(mirror.state).values())


def test_a_ledger_in_a_bucket_carries_the_lists_to_another_machine(mirror, registry, moto_bucket):
    mirror.state = moto_bucket.url
    mirror.where += ["--endpoint-url", moto_bucket.endpoint]
    mirror.run("sync", "--list", write_list(mirror, registry.papers[:1]))
    write_list(mirror, registry.papers[:2])
    assert mirror.run("sync", env={"XDG_STATE_HOME": mirror.home / "other"}).json["held"] == 2


def test_a_second_job_with_listed_only_leaves_the_other_lists_alone(mirror, registry):
    file = write_list(mirror, registry.papers[:1])
    mirror.run("sync", "--list", file)
    write_list(mirror, registry.papers[:2])
    assert mirror.run("sync", "--list", registry.papers[2].arxiv, "--listed-only").json["held"] == 2
    assert mirror.run("sync").json["held"] == 3


def test_a_month_and_a_version_are_counted(mirror, registry):
    paper = registry.papers[0]
    month = f"arxiv:{paper.arxiv[:4]}"
    registry.remove(registry.papers[1])
    mirror.run("sync", "--list", month, "--list", f"{paper.arxiv}v1", "--miss-run", "3", "--only", "bundles")
    assert lists_of(mirror) == {month: (8, 7, 1, 0, 0), f"{paper.arxiv}v1": (1, 1, 0, 0, 0)}


@pytest.mark.parametrize("route", ["folder", "http"])
def test_a_promoted_follower_keeps_its_upstreams_categories(mirror, registry, origin, metadata, route):
    registry.add(category="cs.DL")
    mirror.run("sync", "--list", "arxiv:cs.DL", "--list", write_list(mirror, registry.papers[:1]), *metadata)
    partner = Mirror(mirror.home / "partner", registry, origin)
    with Site.static(mirror.folder) as site:
        partner.run("follow", site.url if route == "http" else mirror.folder)
    assert list(lists_of(partner)) == ["arxiv:cs.DL"]
    new = registry.add(category="cs.DL")
    assert "--arxiv-metadata" in partner.run("sync", code=1).err
    partner.run("sync", *metadata)
    assert new.number in partner.held() and lists_of(partner) == {"arxiv:cs.DL": (2, 2, 0, 0, 0)}


def test_a_category_is_counted_only_once_it_is_listed(mirror, registry, origin, metadata):
    held = registry.add(category="cs.DL", cross=["cs.IR"])
    missing = registry.add(category="cs.DL", in_pith=False)
    registry.add(category="cs.IR", in_pith=False)
    estimate = mirror.run("sync", "--list", "arxiv:cs.DL", *metadata, "--dry-run").json["dry_run"]
    assert (estimate["new"], estimate["requests"]) == (2, 6)
    assert not mirror.folder.exists() and not mirror.state.exists() and not origin.requests("bundle")

    mirror.run("sync", "--list", "arxiv:cs.DL", *metadata)
    for more in ((), ("--since", "2000")):
        assert (
            mirror.run("list", "--status", "missing", "--category", "cs.DL", *more).json["arxiv"]
            == missing.arxiv
        )
    assert (
        "sync --list arxiv:cs.IR"
        in mirror.run("list", "--status", "missing", "--category", "cs.IR", code=1).err
    )
    unlisted = mirror.run("list", "--list", "arxiv:cs.IR", code=1)
    assert "sync --list arxiv:cs.IR" in unlisted.err and unlisted.json["arxiv"] == held.arxiv


def test_status_gives_the_stores_size_and_the_last_audit(mirror, registry):
    mirror.run("sync", *numbers(registry.papers), "--about", "The Library")
    registry.update(registry.papers[0])
    mirror.run("sync", registry.papers[0].number)
    assert mirror.run("status").json["last_audit"] is None
    audited = mirror.run("audit").json
    status = mirror.run("status").json
    sizes = [item.size for item in mirror.store.scan()]
    assert (status["bytes"], status["objects"], status["about"]) == (sum(sizes), len(sizes), "The Library")
    assert (status["last_audit"]["objects"], status["last_audit"]["faults"]) == (audited["objects"], 0)

    # The figures of a large store leave out only the few pages and working files.
    counted = [
        item.size for item in mirror.store.scan() if item.key.count("/") > 2 or item.key[:2] in ("hi", "pa")
    ]
    counted += [item.size for item in mirror.store.scan("pith/")]
    with reading(Config(to=str(mirror.folder), state=str(mirror.state))) as opened:
        estimate = measure_store(opened, opened.ledger, listed_whole=5)
    assert (estimate.is_estimate, estimate.objects, estimate.bytes) == (True, len(counted), sum(counted))


@pytest.mark.parametrize("option", ["--category", "--list"])
def test_a_bare_category_is_answered_with_the_right_option(mirror, option):
    assert "--list arxiv:cs.DL" in mirror.run("sync", option, "cs.DL", code=2).err


def test_status_and_list_agree_on_a_paper_without_a_bundle_and_one_with_a_lost_version(
    mirror, registry, origin
):
    bare, twice = registry.papers[:2]
    origin.fail(f"{bare.number}/bundle.json", faults.status(404))
    mirror.run("sync", twice.number, bare.number, code=1)
    mirror.run("sync", registry.new_version(twice).number)
    (mirror.home / "mine.txt").write_text(f"{bare.number}\n{twice.arxiv}\n")
    registry.remove(twice)
    mirror.store.delete_many([key for key in mirror.keys("") if twice.number in key or key.endswith(".zst")])
    mirror.run("sync", "--list", "mine.txt", code=None)

    (counts,) = mirror.run("status", code=None).json["lists"]
    assert (counts["held"], counts["missing"], counts["failing"]) == (1, 1, 0)
    for selection in (["--list", "mine.txt"], [], ["--status", "held"]):
        rows = mirror.run("list", *selection, "--status", "missing", code=None).out.splitlines()
        assert sum(bare.number in row for row in rows) == 1


def test_a_category_is_one_however_it_is_written(mirror, registry, origin):
    mirror.run("sync", registry.add(category="cs.DL").number)
    (mirror.home / "mine.txt").write_text("arxiv:cs.DL\n")
    assert "never been listed" in mirror.run("list", "--list", "mine.txt", code=1).err
    mirror.run("list", "--list", "arxiv:cs.DL", "--limit", "0", code=1)
    mirror.run("sync", "--list", "arxiv:cs.DL,", "--arxiv-metadata", origin.oai_url)
    assert b"arxiv:cs.DL" in mirror.store.read(".well-known/pith/mirror.json")


def test_a_listed_paper_that_an_upstream_cannot_supply_is_failing(mirror, upstream, registry):
    paper = registry.papers[0]
    (mirror.home / "mine.txt").write_text(paper.number)
    mirror.run("sync", registry.papers[1].number, "--list", "mine.txt", "--ignore", paper.number)
    upstream.publish([(Kind.BUNDLE, paper.number, forge(registry.bundle(paper)))])
    mirror.run("follow", upstream.store.address, "--hints", "none", code=1)
    (counts,) = mirror.run("status", code=None).json["lists"]
    assert (counts["failing"], counts["left_out"]) == (1, 0)


def test_a_dry_run_refuses_to_forget_an_unknown_list(mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    assert "not a saved list" in mirror.run("sync", "--forget-list", "mistyped", "--dry-run", code=2).err
