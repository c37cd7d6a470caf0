"""What `sync`, `show` and Scrapy's commands print, and how they end."""

import json
import os
import pty
from contextlib import suppress
from pathlib import Path

import pytest

from mirror_spider.simulator import faults
from tests.support.cli import run

CHECKOUT = Path(__file__).parents[2]


def test_sync_summarises_and_show_tells_a_records_story(mirror, registry, origin):
    paper = registry.add(title="On \x1b[31mRed [bold]Things")
    paper.hints = [f"{origin.url}/elsewhere"]
    result = mirror.run("sync", paper.arxiv, text=True)
    assert result.out.startswith("1 stored, 0 updated") and "1 record file (partly signed)" in result.out
    assert result.err == ""
    registry.update(paper)
    quiet = mirror.run("sync", paper.number, "-q", text=True)
    assert (quiet.out, quiet.err) == ("", "")

    shown = mirror.run("show", f"https://arxiv.org/abs/{paper.arxiv}").json
    assert (shown["paper"]["title"], shown["paper"]["pith_number"]) == (paper.title, paper.pith_number)
    assert [document["level"] for document in shown["documents"]] == [
        "signed",
        "partly signed",
        "checksummed",
    ]
    assert shown["sources"]["answered"] == origin.url and paper.hints[0] in shown["sources"]["hinted"]
    assert [entry["valid"] for entry in shown["history"]] == [True]

    out = mirror.run("show", paper.number[:12], text=True).out
    assert "[bold]Things" in out and "\x1b" not in out and "1 replaced bundle" in out
    assert all(f"ok      {check}" in out for check in shown["documents"][0]["passed"])
    assert "not in this mirror" in mirror.run("show", registry.papers[0].number, text=True, code=1).out


def test_many_failures_end_with_their_total(mirror, registry, origin):
    origin.fail("bundle.json", faults.forged())
    errors = mirror.run(
        "sync", *(registry.add().number for _ in range(15)), text=True, code=1
    ).err.splitlines()
    assert len(errors) == 10 and "7 more" in errors[-2] and "15 of 15 records failed" in errors[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sync", "no-such-thing"], "not a file or folder"),
        (["sync"], "no mirror"),
        (["sync", "2401.00001", "--offline"], "--offline"),
        (["sync", "2401.00001", "--depth", "deep"], "--depth"),
        (["sync", "2401.00001", "--state", "mirror/state"], "inside the store"),
        (["sync", "2401.00001", "--trust", "absent.json"], "absent.json"),
        (["show", "2401.00001"], "no mirror"),
    ],
)
def test_wrong_usage_names_its_cause_and_changes_nothing(mirror, origin, arguments, message):
    result = mirror.run(*arguments, "--log-format", "json", code=2)
    assert message in result.json["error"] and result.json["exit_code"] == 2
    assert message in json.loads(result.err.splitlines()[-1])["message"]
    assert not mirror.folder.exists() and not mirror.state.exists() and not origin.log


def test_a_store_that_cannot_be_used_is_exit_3(mirror, registry):
    (mirror.folder / ".well-known/pith").mkdir(parents=True)
    (mirror.folder / ".well-known/pith/mirror.json").write_text("{")
    assert "mirror.json" in mirror.run("sync", registry.papers[0].number, code=3).err


def test_keys_lists_what_is_trusted(mirror, registry):
    keys = run("keys", "--json", "--trust", *mirror.trust).json["keys"]
    assert [(key["key_id"], key["built_in"]) for key in keys] == [
        ("pith-v1-2026-05", True),
        (registry.key.key_id, False),
    ]


def test_a_terminal_gets_progress_and_standard_output_only_the_result(mirror, registry):
    screen, terminal = pty.openpty()
    seeds = [paper.number for paper in registry.papers[:3]]
    process = mirror.start("sync", *seeds, "--rate", "20", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as stream:  # Linux ends a terminal with EIO
        while chunk := stream.read(4096):
            shown += chunk
    assert json.loads(process.communicate()[0])["counts"]["stored"] == 3
    assert b"Fetching" in shown and b"of 3 records" in shown
