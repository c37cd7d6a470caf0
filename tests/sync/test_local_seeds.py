"""Files and folders as seeds."""

import json

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import faults, forge
from mirror_spider.store.layout import key_for
from tests.support.cli import Mirror


def test_documents_are_known_by_content_and_stored_as_utf8(mirror, registry, origin, tmp_path):
    first, second, third = registry.papers[:3]
    raw = registry.bundle(first)
    files = {
        "deep/er/download (1).txt": raw.decode().encode("utf-16"),
        "a-record": registry.record(first),
        "bundle.json": b"\xef\xbb\xbf" + registry.citation_record(first),
        "z.json": registry.bundle(second),
        "forged.json": forge(registry.bundle(third)),
        "cut.json": raw[:500],
        "README.md": b"# My papers",
        "package.json": b"{}",
    }
    for name, content in files.items():
        (tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "files" / name).write_bytes(content)

    result = mirror.run("sync", "--offline", "files", code=1)
    assert (result.counts, result.reasons) == ({"stored": 2, "failed": 2}, ["bad_signature", "not_json"])
    assert "Passed over 2 files" in result.err
    assert mirror.bundle(first) == raw
    assert json.loads(mirror.store.read(f"paper/{first.arxiv}/citation-record.json"))
    assert origin.connections == 0

    # A mirror is a folder of documents too, and so is any part of one.
    copy = Mirror(tmp_path / "copy", registry, origin)
    result = copy.run("sync", "--offline", mirror.folder)
    assert (result.counts, result.json["notes"]) == ({"stored": 2}, [])
    part = Mirror(tmp_path / "part", registry, origin)
    assert part.run("sync", "--offline", mirror.folder / "pith" / second.number).counts == {"stored": 1}


def test_without_offline_a_file_leads_on_like_any_seed(mirror, registry, tmp_path):
    paper, cited = registry.papers[:2]
    registry.cite(paper, cited)
    (tmp_path / "saved.json").write_bytes(registry.bundle(paper))
    assert mirror.run("sync", "saved.json", "--depth", "1").counts == {"stored": 2}
    assert mirror.held(Kind.RECORD) == {paper.number, cited.number}


def test_a_list_given_as_a_seed_is_pointed_to_the_right_option(mirror, registry, tmp_path):
    (tmp_path / "ids.txt").write_text(registry.papers[0].arxiv)
    assert "--list" in mirror.run("sync", "ids.txt", code=1).err


def test_the_files_of_an_ignored_paper_are_left_out(mirror, registry):
    folder = registry.write_tree(mirror.home / "files")
    paper = registry.papers[0]
    mirror.run("sync", folder, "--offline", "--ignore", paper.arxiv)
    assert len(mirror.held()) == 7
    assert not any(paper.number in key or paper.arxiv in key for key in mirror.keys(""))


@pytest.mark.parametrize("order", [1, -1], ids=["bundles first", "bundles last"])
def test_a_citation_record_is_in_scope_only_with_its_paper(mirror, registry, order):
    inside, outside = (registry.add(category=name, cross=()) for name in ("cs.DL", "math.AG"))
    for kind in ("bundle", "citation_record"):
        (mirror.home / kind).mkdir()
        for paper in (inside, outside):
            (mirror.home / kind / f"{paper.arxiv}.json").write_bytes(getattr(registry, kind)(paper))
    mirror.run("sync", "--offline", *["bundle", "citation_record"][::order], "--category", "cs.DL")
    assert mirror.held() == {inside.number} and mirror.held(Kind.CITATION_RECORD) == {inside.arxiv}

    result = mirror.run("sync", "--offline", f"citation_record/{outside.arxiv}.json", code=1)
    assert "no version of its paper is held" in result.err
    assert mirror.held(Kind.CITATION_RECORD) == {inside.arxiv}


def test_a_crawl_keeps_no_citation_record_of_a_paper_whose_record_file_it_refuses(mirror, registry, origin):
    inside, outside = (registry.add(category=name, cross=()) for name in ("cs.DL", "math.AG"))
    origin.fail(f"{outside.number}/bundle.json", faults.status(404))
    mirror.run("sync", inside.number, "--category", "cs.DL")
    mirror.run("sync", outside.number, code=1)
    assert mirror.held(Kind.CITATION_RECORD) == {inside.arxiv}


def test_an_ignored_number_leaves_out_the_citation_record_that_has_no_other_version(mirror, registry):
    ignored, files = registry.papers[0], registry.write_tree(mirror.home / "files")
    mirror.run("sync", "--offline", files, "--ignore", ignored.number)
    assert mirror.held(Kind.CITATION_RECORD) == {paper.arxiv for paper in registry.papers[1:]}


def test_an_ignored_version_does_not_keep_out_the_citation_record_of_a_new_one(mirror, follower, registry):
    first = registry.papers[0]
    key = key_for(Kind.CITATION_RECORD, first.arxiv)
    mirror.run("sync", first.number)
    follower.run("sync", "--offline", mirror.folder)
    second = registry.new_version(first)
    registry.update(second, bundle=False, citation_record=True)
    mirror.run("sync", second.number)
    follower.run("sync", "--offline", mirror.folder, "--ignore", first.number)
    assert follower.store.read(key) == mirror.store.read(key)


def test_an_ignored_number_excuses_its_papers_damaged_citation_record(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    (mirror.home / "damaged.json").write_bytes(forge(registry.citation_record(paper)))
    mirror.run("sync", "--offline", "damaged.json", code=1)
    mirror.run("sync", "--offline", "damaged.json", "--ignore", paper.number)
