import csv
import json
import os
import signal
from datetime import date

import bagit
import psutil
import pytest

from mirror_spider.catalog.export import export
from mirror_spider.catalog.open_catalog import open_catalog
from mirror_spider.catalog.selection import Selection
from mirror_spider.errors import MirrorError
from mirror_spider.pith import Kind
from mirror_spider.simulator import forge
from mirror_spider.store.layout import key_for
from tests.store.test_lock import eventually
from tests.support.cli import Mirror, finish


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_bag_validates_and_loads_again(library, registry, tmp_path):
    library.add(registry.add("hep-th/9802116"), registry.new_version(registry.papers[0]))
    bag = tmp_path / "deposit" / "bag"
    done = library.run("export", bag, "--as", "bagit").json
    assert (done["records"], done["documents"]) == (8, 23)
    bagit.Bag(str(bag)).validate()
    contents = read_table(bag / "contents.csv")
    assert sorted(row["path"] for row in contents) == sorted(bagit.Bag(str(bag)).payload_files())
    for row in contents:
        assert (bag / row["path"]).read_bytes() == library.store.read(row["path"].removeprefix("data/"))
    assert [key["key_id"] for key in json.loads((bag / "public-keys.json").read_text())] == [
        registry.key.key_id
    ]

    copy = Mirror(tmp_path / "copy")
    copy.run("sync", "--offline", bag / "data", "--trust", bag / "public-keys.json")
    assert all(
        copy.held(role) == library.held(role) for role in (Kind.BUNDLE, Kind.RECORD, Kind.CITATION_RECORD)
    )


def test_tables_hold_the_chosen_papers_and_their_citations(library, registry, tmp_path):
    import pyarrow.parquet

    chosen = registry.add("2401.10000", title="=1+1", category="q-bio.NC", submitted="2024-01-30")
    registry.cite(chosen, registry.papers[0])
    registry.cite(chosen, unheld := registry.add())
    library.add(chosen)
    (tmp_path / "mine.txt").write_text(f"{chosen.arxiv}\n{chosen.number}\n{unheld.arxiv}\n")

    result = library.run("export", tmp_path / "csv", "--as", "csv", "--list", tmp_path / "mine.txt")
    assert (result.json["records"], result.json["not_held"]) == (1, 1) and "left out" in result.err
    [paper] = read_table(tmp_path / "csv/papers.csv")
    assert (paper["arxiv"], paper["title"], paper["submitted"]) == ("arXiv:2401.10000", "'=1+1", "2024-01-30")
    cited = [
        (row["cited_arxiv"], row["held"])
        for row in read_table(tmp_path / "csv/citations.csv")
        if row["cited_arxiv"]
    ]
    assert sorted(cited) == [("arXiv:2401.00001", "true"), (f"arXiv:{unheld.arxiv}", "false")]

    library.run("export", tmp_path / "parquet", "--as", "parquet", "--category", "q-bio.*")
    [paper] = pyarrow.parquet.read_table(tmp_path / "parquet/papers.parquet").to_pylist()
    assert (paper["arxiv"], paper["title"], paper["submitted"]) == ("2401.10000", "=1+1", date(2024, 1, 30))
    assert sum(pyarrow.parquet.read_table(tmp_path / "parquet/citations.parquet")["held"].to_pylist()) == 1


@pytest.mark.parametrize(
    ("role", "form", "lose"),
    [(Kind.BUNDLE, "bagit", False), (Kind.BUNDLE, "csv", True), (Kind.CITATION_RECORD, "parquet", False)],
)
def test_a_bad_document_fails_the_export_and_leaves_nothing(library, registry, tmp_path, role, form, lose):
    paper = registry.papers[-1]
    key = key_for(role, paper.number if role == Kind.BUNDLE else paper.arxiv)
    if lose:
        library.store.delete_many([key])
    else:
        library.store.put(key, forge(library.store.read(key)))
    assert key in library.run("export", tmp_path / "out/new", "--as", form, code=1).err
    assert list((tmp_path / "out").iterdir()) == []


def test_an_export_replaces_nothing(library, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/papers.csv").write_text("mine")
    for place in (
        tmp_path / "mine",
        tmp_path / "mine/papers.csv",
        library.folder / "export",
        "s3://bucket/export",
    ):
        library.run("export", place, "--as", "csv", code=2)

    with open_catalog(library.context("export").config) as catalog:
        catalog.refresh()
        with pytest.raises(OSError, match="not empty"):  # as if it had been filled during the export
            export(catalog, Selection(), tmp_path / "mine", "csv")
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["mine"]


def test_a_withdrawal_during_an_export_fails_it(library, registry, tmp_path):
    with open_catalog(library.context("export").config) as catalog:
        catalog.refresh()
        catalog.progress = lambda *_: library.run("withdraw", registry.papers[0].arxiv)
        with pytest.raises(MirrorError, match="withdrawn during"):
            export(catalog, Selection(), tmp_path / "bag", "bagit")
    assert not (tmp_path / "bag").exists()


@pytest.mark.parametrize(
    ("form", "sent"), [("bagit", signal.SIGKILL), ("csv", signal.SIGKILL), ("csv", signal.SIGTERM)]
)
def test_a_killed_export_leaves_nothing_that_looks_whole(library, tmp_path, form, sent):
    os.mkfifo(tmp_path / "list")
    process = library.start("export", tmp_path / "out/new", "--as", form, "--list", tmp_path / "list")
    with (tmp_path / "list").open("w"):  # the export has begun, and waits for its list
        # Python misses a signal that comes in the instant before it blocks.
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
        process.send_signal(sent)
        finish(process, code=-sent if sent == signal.SIGKILL else 128 + sent)
    left = {path.name for path in (tmp_path / "out").rglob("*")}
    assert left.isdisjoint({"new", "bagit.txt", "papers.csv", "citations.csv"})
    assert bool(left) == (sent == signal.SIGKILL)
