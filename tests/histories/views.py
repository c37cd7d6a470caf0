"""Checking that `list`, `search`, `show`, `export` and `serve` agree with the store, and give nothing withdrawn."""

import io
import json
import shutil
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from http.client import HTTPConnection

import typer.main

from mirror_spider.cli.app import app
from mirror_spider.cli.options import Invocation
from mirror_spider.errors import MirrorError
from mirror_spider.pith import Kind
from mirror_spider.store.layout import document_of, key_for
from tests.histories.evidence import is_covered

WORD = "quokka"


@cache
def command_line():
    return typer.main.get_command(app)


def read(mirror, *arguments):
    """The exit code and output of a command, run in this process."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()):
        try:
            given = list(map(str, mirror.arguments(*arguments)))
            code = command_line().main(given, obj=Invocation(None), standalone_mode=False)
        except MirrorError as error:
            code = error.exit_code
    return code, out.getvalue()


def get(mirror, path):
    connection = HTTPConnection(mirror.server_address(), timeout=60)
    try:
        connection.request("GET", path)
        with connection.getresponse() as reply:
            return reply.status, reply.read()
    finally:
        connection.close()


def check_views(mirror, evidence, papers, chosen, *, is_settled):
    """After a kill, the store may have more than the views. `is_settled` says that there was none."""
    withdrawn = [paper for paper in papers if is_covered(paper, evidence.withdrawals)]
    held = evidence.numbers() - {paper.number for paper in withdrawn}

    def check(view, text, given):
        assert not any(paper.title in text for paper in withdrawn), f"{view} gives a withdrawn title"
        assert given <= held, f"{view} gives what is withdrawn, or is not in the store"
        assert given >= held - evidence.rolled_back() or not is_settled, (
            f"{view} leaves out what is in the store"
        )

    def numbers_in(text):
        return {paper.number for paper in papers if paper.number in text}

    for command in (("list",), ("search", WORD)):
        _, out = read(mirror, *command)
        check(command[0], out, numbers_in(out))
    page = get(mirror, f"/search?q={WORD}")[1].decode()
    check("/search", page, {paper.number for paper in papers if paper.title in page})

    _, out = read(mirror, "show", chosen.number)
    assert json.loads(out)["held"] == (chosen.number in held)
    assert chosen not in withdrawn or chosen.title not in out
    check_export(mirror, evidence, check, numbers_in)
    try:
        check_files(mirror, evidence, papers, withdrawn, is_settled)
    except AssertionError:
        time.sleep(1.1)  # `serve` may take a second to see a log that only the store has
        check_files(mirror, evidence, papers, withdrawn, is_settled)


def check_export(mirror, evidence, check, numbers_in):
    bag = mirror.home / "bag"
    code, _ = read(mirror, "export", bag, "--as", "bagit")
    if code:
        is_behind = any(
            key not in evidence.stored or evidence.stored[key].stamp.timestamp() < date
            for key, date in evidence.dates.items()
        )
        # A killed run may have fetched a lost document again, and not yet have told the ledger.
        is_still_noted_as_lost = not mirror.is_settled and evidence.has_losses_in_ledger
        assert is_behind or is_still_noted_as_lost or not evidence.numbers(), (
            "export fails although nothing is lost"
        )
        return
    exported = {str(path.relative_to(bag / "data")): path.read_bytes() for path in bag.glob("data/**/*.json")}
    shutil.rmtree(bag)
    # After a kill, the store's second copy of a bundle may lag behind the first.
    assert all(body == evidence.stored[document_of(key).key].raw for key, body in exported.items())
    check("export", b"".join(exported.values()).decode(), numbers_in(" ".join(exported)))


def check_files(mirror, evidence, papers, withdrawn, is_settled):
    for paper in papers:
        key = key_for(Kind.BUNDLE, paper.number)
        stored = None if paper in withdrawn else evidence.stored.get(key)
        status, body = get(mirror, f"/{key}")
        assert (status, body) == (200, stored.raw) if stored else status in (404, 410)
        status, body = get(mirror, f"/api/pith-number/resolve?arxiv={paper.arxiv}&json=true")
        if stored is None:
            assert status != 200, "the resolver gives what is not served"
        elif is_settled:
            assert paper.number.encode() in body, "the resolver does not know a held paper"
