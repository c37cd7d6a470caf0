"""Looking at a mirror's files, and spoiling them."""

import json

from mirror_spider.pith import Kind
from mirror_spider.store.layout import key_for


def numbers(papers):
    return [paper.number for paper in papers]


def key_of(paper, role=Kind.BUNDLE):
    return key_for(role, paper.arxiv if isinstance(role, Kind) and role.is_named_by_paper else paper.number)


def contents(folder):
    """Every file's bytes and time of change."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def documents(mirror):
    """The bytes of all that Pith published, without the mirror's own files."""
    keys = [key for key in mirror.keys() if key.startswith(("pith/", "paper/", "history/"))]  # noqa: SIM118
    keys += [key for key in mirror.keys(".well-known/") if key.endswith("/bundle.json")]
    return {key: mirror.store.read(key) for key in keys}


def faults_in(result, name="faults"):
    return {fault["key"]: fault["reason"] for fault in result.json[name]}


def edit_json(mirror, key, **fields):
    mirror.store.put(key, json.dumps(json.loads(mirror.store.read(key)) | fields).encode())


def packs_of(mirror):
    return [key for key in mirror.keys(".well-known/pith/feed/") if key.endswith(".zst")]


def lose_ledger(mirror):
    for path in mirror.state.glob("ledger.sqlite*"):
        path.unlink()


def write_list(mirror, papers):
    path = mirror.home / "list.txt"
    path.write_text("\n".join(numbers(papers)))
    return path
