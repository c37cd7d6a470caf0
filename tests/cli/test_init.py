import shlex
import stat
import subprocess
import tomllib

import pytest
import typer

from mirror_spider.cli.app import app
from mirror_spider.cli.help import EXAMPLES
from tests.support.cli import run
from tests.support.damage import contents, write_list

COMMANDS = typer.main.get_command(app).commands


def test_init_check_and_the_cron_line_give_a_lasting_mirror(mirror, registry, origin):
    about = 'The "Bibliothèque"\\ \x7f\nto = "elsewhere"'
    write_list(mirror, registry.papers)
    options = ("--list", "list.txt", "--source", origin.url, "--trust", "key.json", "--rate", "0")
    done = run(
        *("init", "my etc/pith.toml", *options, "--feed-key", "feed.pem", "--about", about, "--json"),
        cwd=mirror.home,
        env={"MIRROR_SPIDER_CONFIG": "my etc/pith.toml"},
    ).json
    assert not origin.log and not mirror.folder.exists()
    assert tomllib.loads((mirror.home / "my etc/pith.toml").read_text())["about"] == about
    assert stat.S_IMODE((mirror.home / "feed.pem").stat().st_mode) == 0o600

    run(*shlex.split(done["commands"][0])[1:], cwd="/")
    cron = subprocess.run(done["cron"].split(maxsplit=5)[5], shell=True, cwd="/", capture_output=True)
    assert (cron.returncode, cron.stdout, cron.stderr, len(mirror.held())) == (0, b"", b"", 8)

    following = ("--upstream", "mirror", "--upstream-key", done["public_key"], "--trust", "key.json")
    partner = run("init", "partner.toml", "--to", "partner", *following, "--json", cwd=mirror.home).json
    check = shlex.split(partner["commands"][0])[1:]
    assert "has signed it" in run(*check, cwd="/").out
    other = run("init", "other.toml", "--feed-key", "other.pem", "--json", cwd=mirror.home).json
    assert "not signed by any" in run(*check, "--upstream-key", other["public_key"], cwd="/", code=1).out
    assert run(*shlex.split(partner["commands"][1])[1:], "--json", cwd="/").json["held"] == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["old.toml"], "exists already"),
        (["new.toml", "--feed-key", "old.toml"], "not an Ed25519"),
        (["new.toml", "--feed-key", "mirror/feed.pem"], "inside the store"),
        (["new.toml", "--feed-key", "new.toml"], "different names"),
        (["new.toml", "--list", "cs.DL"], "--list arxiv:cs.DL"),
        (["new.toml", "--max-time", "soon"], "--max-time"),
    ],
)
def test_init_refuses_and_writes_nothing(tmp_path, arguments, message):
    (tmp_path / "old.toml").write_text("# mine")
    before = contents(tmp_path)
    assert message in run("init", *arguments, cwd=tmp_path, code=2).err
    assert contents(tmp_path) == before


def test_init_asks_for_a_list_only_if_it_was_given_none(tmp_path):
    assert "nothing to fetch" in run("init", "scope.toml", "--category", "cs.DL", cwd=tmp_path).err
    done = run("init", "list.toml", "--list", "arxiv:cs.DL", cwd=tmp_path)
    assert "`list`" not in done.out + done.err


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_two_examples_that_parse(name):
    first, second = EXAMPLES[name]
    for example in (first, second):
        COMMANDS[name].make_context(name, shlex.split(example))


def test_help_starts_with_examples_and_ends_with_rare_options():
    headings = [line for line in run("sync", "--help").out.splitlines() if line[:1].isupper()]
    assert (headings[1], headings[-1]) == ("Examples:", "Rarely needed:")
