"""`compare`, against a follower, an independent mirror and a snapshot."""

import csv
import io
import os
from datetime import timedelta

from mirror_spider.simulator import Site
from mirror_spider.store.layout import FEED_HEAD
from tests.support.cli import run
from tests.support.damage import contents, key_of
from tests.support.feeds import asked
from tests.support.library import Library


def differences(mirror, other, *options):
    result = mirror.run("compare", other, "--rate", "0", "--csv", *options, text=True, code=None)
    rows = list(csv.DictReader(io.StringIO(result.out)))
    assert result.code == bool(rows), result.err
    return {(row["kind"], row["arxiv"].removeprefix("arXiv:"), row["difference"]) for row in rows}


def of_record(paper, difference):
    return {(kind, paper.arxiv, difference) for kind in ("bundle", "record", "citation_record")}


def test_a_follower_is_compared_by_indexes_alone(library, registry, tmp_path):
    follower = Library(tmp_path / "follower", registry)
    follower.run("follow", library.folder)
    assert not differences(follower, library.folder)
    updated, withdrawn = registry.papers[:2]
    library.update(updated)
    library.add(added := registry.add())
    library.run("withdraw", withdrawn.arxiv)

    before = contents(follower.folder), contents(library.folder)
    with Site.static(library.folder) as site:
        assert differences(follower, site.url) == {
            ("bundle", updated.arxiv, "newer_there"),
            *of_record(added, "only_there"),
            *of_record(withdrawn, "withdrawn_there"),
        }
        paths = asked(site)
        assert all(path.startswith("/.well-known/pith/feed") and path.endswith(".json") for path in paths)
    assert differences(library, follower.folder) == {
        ("bundle", updated.arxiv, "newer_here"),
        *of_record(added, "only_here"),
        *of_record(withdrawn, "withdrawn_here"),
    }
    assert (contents(follower.folder), contents(library.folder)) == before

    advice = follower.run("compare", library.folder, text=True, code=1).out.splitlines()[-1]
    assert advice.endswith(f"mirror-spider follow {library.folder} --to {follower.folder}")
    advice = library.run("compare", follower.folder, text=True, code=1).out.splitlines()[-1]
    assert "only what the other mirror's --category" in advice
    follower.run("follow", library.folder)
    assert not differences(follower, library.folder)
    follower.store.delete_many([key_of(added)])
    assert differences(follower, library.folder) == {("bundle", added.arxiv, "only_there")}


def test_independent_mirrors_differ_only_where_the_content_does(library, registry, tmp_path):
    partner = Library(tmp_path / "partner", registry)
    partner.add(*registry.papers)
    paper = registry.papers[0]
    assert library.bundle(paper) != partner.bundle(paper)
    assert not differences(library, partner.folder)

    registry.update(paper)
    ours, theirs = (registry.add(category="q-bio.NC", submitted=day) for day in ("2020-01-01", "2025-01-01"))
    library.add(ours)
    partner.add(theirs)
    partner.load(registry.bundle(paper))
    by_category = of_record(ours, "only_here") | of_record(theirs, "only_there")
    assert differences(library, partner.folder) == {("bundle", paper.arxiv, "newer_there"), *by_category}
    assert differences(library, partner.folder, "--category", "q-bio.*") == by_category
    by_date = differences(library, partner.folder, "--category", "q-bio.*", "--since", "2025")
    assert by_date == of_record(theirs, "only_there")


def test_a_snapshot_is_compared_by_its_hashes(library, registry, tmp_path):
    file = tmp_path / "held.txt"
    library.run("snapshot", file)
    assert not differences(library, file)
    updated, withdrawn = registry.papers[:2]
    library.update(updated)
    library.run("withdraw", withdrawn.arxiv)
    assert differences(library, file) == {
        ("bundle", updated.arxiv, "newer_here"),
        *of_record(withdrawn, "withdrawn_here"),
    }


def test_a_mirror_that_cannot_be_read_is_neither_the_same_nor_different(
    library, registry, tmp_path, key_pair
):
    other = Library(tmp_path / "other", registry)
    other.add(registry.papers[0])
    _, public = key_pair("theirs")
    assert "not signed" in library.run("compare", other.folder, "--upstream-key", public, code=3).err
    other.store.delete_many([key for key in other.keys(".well-known/pith/feed/") if key.endswith(".json")])
    assert "cannot be read" in library.run("compare", other.folder, code=3).err
    assert "itself" in library.run("compare", library.folder, code=2).err
    assert "no file or folder" in library.run("compare", tmp_path / "nothing", code=2).err


def test_a_followers_configured_key_is_asked_only_of_its_upstream(library, registry, tmp_path, key_pair):
    _, public = key_pair("upstream")
    follower = Library(tmp_path / "follower", registry)
    follower.run("follow", library.folder)
    settings = tmp_path / "follower.toml"
    settings.write_text(f'upstream = "{library.folder}"\nupstream_key = ["{public}"]\n')
    follower.run("snapshot", unsigned := tmp_path / "own.txt")

    run("verify", unsigned, "--config", settings)
    run("verify", unsigned, "--config", settings, "--upstream-key", public, code=1)
    follower.run("compare", unsigned, "--config", settings)
    for spelling in (
        library.folder,
        os.path.relpath(library.folder, follower.home),
        library.folder / FEED_HEAD,
    ):
        refused = follower.run("compare", spelling, "--config", settings, code=None)
        assert refused.code and "signed" in refused.out + refused.err


def test_a_copy_that_follow_would_refuse_is_not_called_newer(library, registry, tmp_path):
    paper, partner = registry.papers[0], Library(tmp_path / "partner", registry)

    def edit(record):
        record["paper"]["title"] = "Another title"

    partner.load(registry.record(paper, built_at=registry.now + timedelta(days=1), edit=edit))
    assert ("record", paper.arxiv, "differs") in differences(library, partner.folder)
    assert ("record", paper.arxiv, "newer_there") in differences(partner, library.folder)
    partner.run("follow", library.folder)
    assert not differences(library, partner.folder)
