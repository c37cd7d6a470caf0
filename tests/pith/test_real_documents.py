import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from mirror_spider import pith
from mirror_spider.pith import links

NOW = datetime(2026, 12, 1, tzinfo=UTC)


def sample(pith_data, name):
    return pith.verify((pith_data / "samples" / name).read_bytes(), pith.Keyring.builtin(), now=NOW)


@pytest.mark.parametrize(
    ("file", "name", "level"),
    [
        ("bundle.json", "DSN7CWMLJYUVK2HBKYVACSSFO5", "signed"),
        ("record.json", "WTULT4DXAMFC7QFF2GZ6VVVWD2", "partly signed"),
        ("citation-record.json", "2412.08294", "checksummed"),
    ],
)
def test_real_documents_verify_with_the_built_in_key(pith_data, file, name, level):
    document = sample(pith_data, file)
    assert (document.name, document.level, document.notes) == (name, level, ())


def test_the_merge_rebuilds_the_real_state(pith_data):
    bundle = sample(pith_data, "bundle.json").json()
    assert pith.merge_state(bundle) == bundle["state"]


def test_real_canonical_records_give_their_published_numbers(pith_data):
    rows = [json.loads(line) for line in (pith_data / "real-records.jsonl").read_text().splitlines()]
    assert rows
    assert [pith.pith_number_of(row["canonical_record"]) for row in rows] == [
        pith.parse_number(row["pith_number"]) for row in rows
    ]


def test_conformance_documents_get_their_verdicts(pith_data):
    folder = pith_data / "conformance"
    keys = pith.Keyring.builtin().with_keys(json.loads((folder / "key.json").read_text()))
    verdicts = {}
    for path in (folder / "documents").iterdir():
        try:
            pith.verify(path.read_bytes(), keys, now=NOW)
            verdicts[path.name] = {"valid": True, "reason": None}
        except pith.Rejected as rejection:
            verdicts[path.name] = {"valid": False, "reason": rejection.reason}
    assert verdicts == json.loads((folder / "expected.json").read_text())


def test_the_real_citation_record_names_four_papers(pith_data):
    assert len(links.neighbours(sample(pith_data, "citation-record.json"))) == 4


def test_the_library_loads_without_scrapy():
    code = "import sys, mirror_spider.pith; print({'scrapy', 'boto3', 'twisted'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
