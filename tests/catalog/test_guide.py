"""The manual's own scripts, run as they are printed."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, run


def printed_script(page, words):
    """The one shell block of that page which has these words."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    (found,) = (block for block in re.findall(r"```sh\n(.*?)```", text, re.S) if words in block)
    return found


TOUR = printed_script("reading.md", "demo-mirror")
MAIL_THE_NEWS = printed_script("reading.md", "mail -s")
MAIL_THE_NOTICES = printed_script("notices.md", "mail -s")


def shell(script, folder, **environment):
    path = os.pathsep.join([str(folder), str(Path(COMMAND).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **environment}
    return subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_tour_runs_on_the_demos_mirror(tmp_path):
    run("demo", cwd=tmp_path)
    done = shell(TOUR.replace("\nmirror-spider ", "\necho ====; mirror-spider "), tmp_path)
    assert done.returncode == 0, done.stderr
    mine, subject, found, news, diff, gone, noticed, notices, bag, rest = done.stdout.split("====\n")[1:]
    assert re.search(r",held,.*,A1,arXiv:2401.00021\n.*,unknown,.*,B7,", mine)
    assert "2401.00021" in subject and found.startswith("2401.00021") and "updated   2401.00021" in news
    assert "paper.headline" in diff and gone == ""
    assert "on what it cites" in noticed and "10.5555/retracted: unsigned notice about this work" in notices
    # A paper's notices and findings are changes of their own, with their words in brackets.
    added = [line for line in news.splitlines() if " added " in line and "[" not in line]
    wrote = f"Wrote {len(added)} records"
    assert bag.startswith(wrote) and rest.startswith(wrote) and "('2401.000" in rest


@pytest.fixture
def environment(library):
    """That of a cron job, whose `mail` adds to the file `sent`, or fails if DOWN is set."""
    options = {"TO": library.folder, "STATE": library.state, "TRUST": library.trust[0]}
    mail = library.home / "mail"
    mail.write_text('#!/bin/sh\n[ -z "$DOWN" ] && cat >> sent\n')
    mail.chmod(0o755)
    return {f"MIRROR_SPIDER_{name}": str(value) for name, value in options.items()}


@pytest.mark.slow
def test_the_cron_script_mails_each_change_once(library, registry, environment):
    (library.home / "cursor").write_text("2020")

    assert shell(MAIL_THE_NEWS, library.home, **environment).returncode == 0
    library.update(registry.papers[0])
    assert shell(MAIL_THE_NEWS, library.home, DOWN="1", **environment).returncode == 1
    for _ in range(2):
        assert shell(MAIL_THE_NEWS, library.home, **environment).returncode == 0
    text = (library.home / "sent").read_text()
    assert [text.count(word) for word in (" added ", " updated ", "Next time")] == [6, 1, 2]


def test_the_cron_script_mails_each_notice_on_a_bibliography(library, registry, environment):
    bib, sent = library.home / "my.bib", library.home / "sent"

    def retract(doi):
        registry.cite(registry.papers[0], doi)
        registry.add_notice(doi)
        library.add(registry.papers[0])

    def night(code=0, **more):
        sent.write_text("")
        done = shell(MAIL_THE_NOTICES, library.home, **environment, **more)
        assert (done.returncode, done.stderr) == (code, "")
        return re.findall(r"\((\w+)\): unsigned notice about this work", sent.read_text())

    bib.write_text("@article{one, doi = {10.5555/1}}\n@article{two, doi = {10.5555/2}}\n")
    retract("10.5555/1")
    assert night() == ["one"]
    retract("10.5555/3")
    retract("10.5555/2")
    assert [night(1, DOWN="1"), night(), night()] == [[], ["two"], []]
    bib.write_text(bib.read_text() + "@article{three, doi = {10.5555/3}}\n")
    assert night() == ["one", "three", "two"]
