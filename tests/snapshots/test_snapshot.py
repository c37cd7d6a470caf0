"""Taking a snapshot, and getting exactly its documents again."""

import hashlib
import os
import re
import shlex
import subprocess
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import bagit
import pytest

import mirror_spider
from mirror_spider.errors import MirrorError
from mirror_spider.feed.reader import FeedReader
from mirror_spider.mirror.opening import reading
from mirror_spider.pith import Kind
from mirror_spider.snapshots.inventory import Inventory
from mirror_spider.snapshots.snapshot_file import MAX_BYTES
from mirror_spider.store.layout import FEED_HEAD, document_of
from mirror_spider.text import timestamp
from tests.support.backups import Backup
from tests.support.cli import Mirror, run
from tests.support.damage import key_of, lose_ledger

MANUAL = Path(__file__).parents[2] / "docs/snapshots.md"


def listed(path):
    pairs = (line.split("  ") for line in path.read_text().splitlines() if not line.startswith("#"))
    return {key: sha256 for sha256, key in pairs}


def in_store(mirror):
    keys = [key for key in mirror.keys("") if document_of(key) and document_of(key).key == key]
    return {key: hashlib.sha256(mirror.store.read(key)).hexdigest() for key in keys}


def in_bag(bag):
    paths = (path for path in (bag / "data").rglob("*") if path.is_file())
    return {
        document_of(path.relative_to(bag / "data").as_posix()).key: hashlib.sha256(
            path.read_bytes()
        ).hexdigest()
        for path in paths
    }


def next_second():
    time.sleep(1.01 - time.time() % 1)
    return timestamp(time.time())


def test_a_snapshot_lists_the_store_as_sha256sum_would(library, registry, tmp_path):
    registry.add_finding(registry.papers[0])
    library.load(registry.integrity_report(registry.papers[0]))
    library.update(registry.papers[1])
    file = tmp_path / "held.txt"
    done = library.run("snapshot", file).json
    assert listed(file) == in_store(library) and list(listed(file)) == sorted(listed(file))
    assert {document_of(key).kind for key in listed(file)} == set(Kind)
    lines = b"".join(line for line in file.read_bytes().splitlines(True) if not line.startswith(b"#"))
    assert done["digest"] == f"sha256:{hashlib.sha256(lines).hexdigest()}"
    assert (done["records"], done["documents"]) == (4, 13)
    subprocess.run(["sha256sum", "-c", "--strict", "--quiet", file], cwd=library.folder, check=True)
    assert "replaces nothing" in library.run("snapshot", file, code=2).err
    assert "It is a snapshot, not a list" in library.run("list", "--list", file, code=2).err
    assert library.run("export", tmp_path / "all", "--as", "csv").json["digest"] == done["digest"]


def test_a_late_follower_exports_the_very_bytes_and_the_same_tables(mirror, registry, tmp_path):
    papers = registry.papers[:3]
    numbers = [paper.number for paper in papers]
    mirror.run("sync", *numbers)
    file = tmp_path / "study.txt"
    mirror.run("snapshot", file)
    mirror.run("export", tmp_path / "then", "--as", "csv", "--snapshot", file)
    for _ in range(2):
        for paper in papers:
            registry.update(paper, record=True)
        registry.cite(papers[0], registry.add())
        registry.add_notice(papers[1])
        mirror.run("sync", *numbers, registry.papers[3].number)
    follower = Mirror(tmp_path / "follower", registry)
    follower.run("follow", mirror.folder)
    assert listed(file).items() - in_store(follower).items()

    follower.run("export", tmp_path / "bag", "--as", "bagit", "--snapshot", file)
    bagit.Bag(str(tmp_path / "bag")).validate()
    assert in_bag(tmp_path / "bag") == listed(file)
    follower.run("export", tmp_path / "now", "--as", "csv", "--snapshot", file)
    for name in ("papers.csv", "citations.csv", "snapshot.txt"):
        assert (tmp_path / "now" / name).read_bytes() == (tmp_path / "then" / name).read_bytes()
    assert (tmp_path / "bag/snapshot.txt").read_bytes() == file.read_bytes()

    with mirror_spider.open_mirror(follower.folder, trust=follower.trust, snapshot=file) as frozen:
        documents = [document for paper in frozen for document in paper.documents]
        assert {hashlib.sha256(document.raw).hexdigest() for document in documents} == {
            *listed(file).values()
        }
        assert len(frozen) == 3 and registry.papers[3].number not in frozen
        follower.run("withdraw", papers[0].arxiv)
        assert {paper.number for paper in frozen} == {*numbers[1:]}


def test_what_is_withdrawn_or_not_held_fails_the_export_unless_ignored(library, registry, tmp_path):
    file = tmp_path / "study.txt"
    library.run("snapshot", file)
    withdrawn, lost, by_number = registry.papers[:3]
    library.run("withdraw", withdrawn.arxiv, by_number.number)
    library.store.delete_many([key_of(lost, Kind.RECORD)])
    export = ("export", tmp_path / "bag", "--snapshot", file)
    err = library.run(*export, code=1).err
    assert re.search(rf"{key_of(withdrawn)}.*withdrawn", err)
    assert re.search(rf"{key_of(lost, Kind.RECORD)}.*does not hold", err)
    assert not (tmp_path / "bag").exists()
    with pytest.raises(MirrorError, match="cannot give 7 of"):
        mirror_spider.open_mirror(library.folder, trust=library.trust, snapshot=file)

    ignoring = [
        word for seed in (withdrawn.number, lost.arxiv, by_number.arxiv) for word in ("--ignore", seed)
    ]
    library.run(*export, *ignoring)
    assert in_bag(tmp_path / "bag") == listed(tmp_path / "bag/snapshot.txt") == in_store(library)


def test_a_past_date_gives_what_was_held_then(library, registry, tmp_path):
    first, withdrawn = registry.papers[:2]
    before = in_store(library)
    then = next_second()
    library.update(first)
    library.add(registry.new_version(first), registry.add())
    library.run("snapshot", tmp_path / "then.txt", "--at", then)
    assert listed(tmp_path / "then.txt") == before != in_store(library)

    (tmp_path / "list.txt").write_text(f"{first.arxiv}\n{registry.papers[-1].arxiv}\n")
    done = library.run("snapshot", tmp_path / "one.txt", "--at", then, "--list", tmp_path / "list.txt").json
    assert (done["records"], done["documents"], done["not_held"]) == (1, 3, 1)
    assert listed(tmp_path / "one.txt")[key_of(first)] == before[key_of(first)]

    library.run("withdraw", withdrawn.arxiv)
    assert library.run("snapshot", tmp_path / "less.txt", "--at", then).json["records"] == 3
    refusal = library.run("snapshot", tmp_path / "early.txt", "--at", "2001-01-01", code=2).err
    library.run("snapshot", tmp_path / "early.txt", "--at", re.search(r"--at (\S+)", refusal)[1])
    assert "future" in library.run("snapshot", tmp_path / "late.txt", "--at", "2999", code=2).err


def test_a_restored_store_gives_no_holdings_for_a_time_after_its_backup(library, registry, tmp_path):
    backup = Backup(library)
    library.add(registry.add())
    then = next_second()
    backup.restore(ledger=False)
    assert "only up to" in library.run("snapshot", tmp_path / "then.txt", "--at", then, code=2).err

    # A run with another state folder uses the lost serials again.
    own_state, library.state = library.state, tmp_path / "other-state"
    library.add(registry.add(), registry.add())
    library.state = own_state
    library.run("snapshot", tmp_path / "then.txt", "--at", then, code=2)
    library.add(registry.add())
    library.run("snapshot", tmp_path / "then.txt", "--at", then, code=2)


def test_the_store_has_the_last_word_over_the_feed(library, registry, tmp_path):
    head = library.store.read(FEED_HEAD)
    library.add(registry.add(category="q-bio.NC"))
    library.store.put(FEED_HEAD, head)  # as if the run had been killed before it wrote the head
    lose_ledger(library)
    library.run("snapshot", tmp_path / "unpublished.txt")
    assert listed(tmp_path / "unpublished.txt") == in_store(library)

    library.add(registry.papers[-1])
    paper = registry.papers[0]
    library.store.delete_many([key_of(paper)])
    assert key_of(paper) in library.run("snapshot", tmp_path / "lost.txt", code=1).err
    assert library.run("snapshot", tmp_path / "others.txt", "--category", "q-bio.*").json["documents"] == 3
    library.run("snapshot", tmp_path / "lost.txt", "--ignore", paper.arxiv)
    assert listed(tmp_path / "lost.txt") == in_store(library)


def test_a_filter_does_not_pass_over_what_it_cannot_verify(library, tmp_path):
    library.trust = []
    assert "--trust" in library.run("snapshot", tmp_path / "held.txt", "--since", "2000", code=1).err


def test_a_copy_whose_content_came_back_reaches_a_late_follower_in_a_bucket(
    library, registry, tmp_path, bucket
):
    paper = registry.papers[0]
    library.run("snapshot", tmp_path / "first.txt")
    library.correct(paper, [{"note": "taken back later"}])
    library.load(registry.bundle(paper))
    follower = Mirror(tmp_path / "follower", registry, bucket=bucket)
    follower.run("follow", library.folder)
    follower.run("export", tmp_path / "bag", "--as", "bagit", "--snapshot", tmp_path / "first.txt")
    assert in_bag(tmp_path / "bag") == listed(tmp_path / "first.txt")
    follower.run("snapshot", tmp_path / "now.txt")
    assert listed(tmp_path / "now.txt") == in_store(library)


def test_a_bad_snapshot_is_refused_with_its_cause(library, tmp_path):
    library.run("snapshot", tmp_path / "good.txt")
    good = (tmp_path / "good.txt").read_text()
    lines = good.splitlines(True)
    cases = [
        ("".join(lines[:-1]), "cut short or edited"),
        (good[:-20], "not the key of a document"),
        (good + lines[-1], "repeated or out of order"),
        (good + "0" * 64 + "  ../../outside.json\n", "not the key of a document"),
        (good + "0" * 64 + "  paper/../../citation-record.json\n", "not the key of a document"),
        (good + "x" * 5000, "too long"),
        (good + "#\n" * 200, "begin with `#`"),
        (good + lines[1], "more than one line"),
        (good.replace(lines[2], ""), "no line `# digest:`"),
        (good.replace("snapshot 1", "snapshot 2"), "format '2'"),
        (good.encode("utf-16"), "not UTF-8"),
        (good, "larger than the limit"),
    ]
    files = [tmp_path / f"bad-{index}.txt" for index in range(len(cases))]
    for file, (content, _) in zip(files, cases, strict=True):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    os.truncate(files[-1], MAX_BYTES + 1)
    verdicts = run("verify", *files, code=1).out.splitlines()
    for verdict, (_, cause) in zip(verdicts, cases, strict=False):
        assert verdict.startswith("INVALID") and cause in verdict
    assert verdicts[-1] == f"0 valid, {len(cases)} invalid."
    library.run("export", tmp_path / "bag", "--as", "bagit", "--snapshot", files[3], code=2)
    assert not (tmp_path / "bag").exists()


def test_a_signature_covers_the_header_whatever_the_line_ends(library, tmp_path, key_pair):
    (private, public), (_, stranger) = key_pair("ours"), key_pair("theirs")
    file = tmp_path / "signed.txt"
    library.run("snapshot", file, "--feed-key", private)
    library.run("snapshot", tmp_path / "unsigned.txt")
    windows = b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n")
    assert run("verify", "-", "--upstream-key", public, "--json", stdin=windows).json["level"] == "signed"
    assert "not checked" in run("verify", file).out
    backdated = re.sub(rb"taken: \d{4}", b"taken: 1999", file.read_bytes())
    run("verify", "-", "--upstream-key", public, stdin=backdated, code=1)
    run("verify", file, "--upstream-key", stranger, code=1)
    run("verify", tmp_path / "unsigned.txt", "--upstream-key", public, code=1)

    (tmp_path / "windows.txt").write_bytes(windows)
    library.run("export", tmp_path / "bag", "--as", "bagit", "--snapshot", tmp_path / "windows.txt")
    run("verify", tmp_path / "bag", "--upstream-key", public, "--trust", library.trust[0])


def test_the_manuals_commands_add_and_check_a_timestamp(library, tmp_path, openssl):
    library.run("snapshot", tmp_path / "holdings.txt")
    openssl(
        *(
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            "/CN=test",
        ),
        *("-addext", "extendedKeyUsage=critical,timeStamping", "-keyout", "tsa.key", "-out", "authority.pem"),
    )
    (tmp_path / "tsa.cnf").write_text(
        "[tsa]\ndefault_tsa = own\n[own]\nserial = serial\nsigner_cert = authority.pem\nsigner_key = tsa.key\n"
        "signer_digest = sha256\ndefault_policy = 1.2.3.4\ndigests = sha256\n"
    )

    class Authority(BaseHTTPRequestHandler):
        def do_POST(self):
            (tmp_path / "query").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
            reply = openssl("ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query").stdout
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply)

    text = MANUAL.read_text().replace("\\\n", " ")
    stamp, check = re.findall(r"^openssl ts .*", text, re.MULTILINE)
    with HTTPServer(("127.0.0.1", 0), Authority) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert "https://tsa.example.org" in stamp
        local = stamp.replace("https://tsa.example.org", f"http://127.0.0.1:{server.server_port}")
        subprocess.run(local, shell=True, cwd=tmp_path, check=True)
    assert b"Verification: OK" in openssl(*shlex.split(check)[1:]).stdout
    with (tmp_path / "holdings.txt").open("a") as file:
        file.write("# edited\n")
    assert openssl(*shlex.split(check)[1:], check=False).returncode


def test_a_head_that_goes_while_the_feed_is_read_is_no_damaged_index(library, monkeypatch, caplog):
    read_index = FeedReader.index

    def lose_the_feed(feed, pack):
        library.store.delete_many([FEED_HEAD, pack.index.key])
        return read_index(feed, pack)

    monkeypatch.setattr(FeedReader, "index", lose_the_feed)
    with reading(library.context("snapshot").config) as mirror, closing(Inventory()) as inventory:
        assert inventory.read_present(mirror, lambda *_: None) == []
        assert {copy.key for copy in inventory} >= set(library.keys("paper/"))
    assert "no feed of its own" in caplog.text
