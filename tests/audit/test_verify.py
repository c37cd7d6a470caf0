import json
import os
import shutil

import pytest

from mirror_spider.simulator import Site, faults, forge
from mirror_spider.store.layout import history_key
from tests.support.cli import run, start


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def test_json_gives_one_line_for_each_conformance_document(pith_data):
    folder = pith_data / "conformance"
    found = lines(run("verify", folder / "documents", "--json", "--trust", folder / "key.json", code=1))
    verdicts = {
        os.path.basename(line["input"]): {key: line[key] for key in ("valid", "reason")} for line in found
    }
    assert verdicts == json.loads((folder / "expected.json").read_text())
    levels = {"bundle": "signed", "record": "partly signed", "citation_record": "checksummed"}
    for line in found:
        assert line["level"] == (levels[line["kind"]] if line["valid"] else None)
        assert isinstance(line["notes"], list)


def test_the_real_documents_pass_and_nothing_is_stored(pith_data, tmp_path):
    bundle = (pith_data / "samples/bundle.json").read_bytes()
    out = run("verify", pith_data / "samples", "-", stdin=bundle, cwd=tmp_path).out
    assert "4 valid, 0 invalid" in out and "partly signed" in out and "checksummed" in out
    assert not os.listdir(tmp_path) and not os.listdir(os.environ["XDG_STATE_HOME"])


def test_a_url_must_give_the_document_that_it_names(mirror, registry, origin):
    good, forged, swapped, demoted, gone = registry.papers[:5]
    origin.fail(forged.number, faults.forged())
    origin.fail(swapped.number, faults.body(registry.bundle(good)))
    origin.fail(demoted.number, faults.body(registry.record(demoted)))
    registry.remove(gone)
    urls = [
        f"{origin.url}/pith/{good.number}",
        f"{origin.url}/pith/{good.number}.json",
        f"{origin.url}/paper/{good.arxiv}/citation-record.json",
        *(f"{origin.url}/pith/{paper.number}/bundle.json" for paper in (forged, swapped, demoted, gone)),
    ]
    found = lines(run("verify", *urls, "--json", "--rate", "0", "--trust", *mirror.trust, code=1))
    assert [line["input"] for line in found] == urls
    assert [line["reason"] or line["kind"] for line in found] == [
        *("bundle", "record", "citation_record"),
        *("bad_signature", "wrong_record", "wrong_record", "not_found"),
    ]


def test_in_a_mirror_it_skips_the_mirrors_own_files_and_holds_each_key_to_its_name(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    arguments = "verify", mirror.folder, "--json", "--trust", *mirror.trust
    assert sorted(line["kind"] for line in lines(run(*arguments))) == [
        "bundle",
        "bundle",
        "citation_record",
        "record",
    ]

    bundle = mirror.folder / f".well-known/pith/{paper.number}/bundle.json"
    shutil.copyfile(mirror.folder / f"pith/{paper.number}.json", bundle)
    invalid = [
        (line["input"], line["reason"]) for line in lines(run(*arguments, code=1)) if not line["valid"]
    ]
    assert invalid == [(str(bundle), "wrong_record")]
    assert "FAILED  wrong_record" in mirror.run("show", paper.number, text=True, code=1).out


def test_odd_names_cannot_act_on_a_terminal(mirror, registry, tmp_path):
    (file := tmp_path / "é\x1b[2J.json").write_bytes(forge(registry.bundle(registry.papers[0])))
    out = run("verify", file, "--trust", *mirror.trust, env={"PYTHONIOENCODING": "ascii"}, code=1).out
    assert "bad_signature" in out and "\x1b" not in out


def test_a_closed_pipe_is_not_taken_for_a_failed_check(mirror, registry, tmp_path):
    (file := tmp_path / "bundle.json").write_bytes(registry.bundle(registry.papers[0]))
    reader, writer = os.pipe()
    os.close(reader)
    process = start("verify", file, "--trust", *mirror.trust, stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == (b"", 141)


def test_help_and_verify_load_neither_scrapy_nor_boto3(mirror, registry, tmp_path):
    (file := tmp_path / "bundle.json").write_bytes(registry.bundle(registry.papers[0]))
    for arguments in (["--help"], ["verify", file, "--trust", *mirror.trust]):
        imports = run(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).err.splitlines()
        packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in imports}
        assert "mirror_spider" in packages
        assert not packages & {"scrapy", "twisted", "boto3", "botocore", "aiohttp"}


@pytest.mark.parametrize("page", ["pith", ".well-known/pith"])
def test_a_records_page_stands_for_its_bundle_at_either_path(mirror, registry, origin, page):
    origin.bundle_paths = "well-known"
    url = f"{origin.url}/{page}/{registry.papers[0].number}"
    assert run("verify", url, "--json", "--rate", "0", "--trust", *mirror.trust).json["kind"] == "bundle"


def test_a_replaced_copy_must_be_the_one_that_its_key_names(mirror, registry):
    paper, other = registry.papers[:2]
    mirror.run("sync", paper.number, other.number)
    options = ("--json", "--rate", "0", "--trust", *mirror.trust)
    key = history_key(paper.number, "0" * 64)
    for body in (mirror.bundle(other), mirror.bundle(paper)):
        mirror.store.put(key, body)
        with Site.static(mirror.folder) as site:
            for place in (mirror.folder / "history", f"{site.url}/{key}"):
                assert run("verify", place, *options, code=1).json["reason"] == "wrong_record"
