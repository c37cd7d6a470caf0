"""Every command line in deploy/ and the manual is parsed by the real command. None is run.

In Markdown, a block marked `text` is a synopsis or some output, and is passed over.
"""

import re
import shlex
from pathlib import Path

import pytest
import typer
import yaml
from markdown_it import MarkdownIt

from mirror_spider.cli.app import app
from mirror_spider.cli.options import config_from
from mirror_spider.errors import UsageError

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"

_COMMAND = re.compile(
    r"""
    (?: ^ | [|;&] ) \s*
    (?: \$\ | ExecStart= | (?:\#\ )? (?:[\d*,/-]+\ +){5} (?:\S+\ +)? )?   # a prompt, a unit, a cron line
    (?: \w+=\S*\ + | time\ + | sudo\ +(?:-u\ +\S+\ +)? | docker\ run\ .*\ )*
    (?: [^\s=]*/ )? mirror-spider (?::[\w.]+)? \ + (?!\S*mirror-spider\ ) (?P<arguments> [a-z-].* )
    """,
    re.VERBOSE,
)
_SETTING = re.compile(r"\b(MIRROR_SPIDER_[A-Z_]+)(?:=|: )(\S+)")


def in_shell(text):
    for line in text.replace("\\\n", " ").splitlines():
        while match := _COMMAND.search(line):
            line = match["arguments"]
            # Up to a pipe, a redirection or a comment that is not inside quotes.
            own = re.match(r"""(?:"[^"]*"|'[^']*'|(?!\s\d>|\s\#|\s<\s)[^|;&>])*""", line)[0]
            yield shlex.split(own)
            line = line[len(own) :].lstrip() if "|" in line or "&" in line or ";" in line else ""


def in_manifest(node):
    if isinstance(node, dict) and node.get("command", [""])[0] == "mirror-spider":
        yield node["command"][1:] + node.get("args", [])
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from in_manifest(child)


def code_of(path):
    if path.suffix != ".md":
        return path.read_text()
    blocks = (
        token for token in MarkdownIt().parse(path.read_text()) if token.type in ("fence", "code_block")
    )
    return "\n".join(block.content for block in blocks if block.info != "text")


def command_lines(path):
    if path.suffix == ".yaml":
        return list(in_manifest(list(yaml.safe_load_all(path.read_text()))))
    return list(in_shell(code_of(path)))


FILES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *filter(Path.is_file, DEPLOY.rglob("*"))])


def parse(arguments):
    """Needs an empty working folder, where an empty file stands in for the one that --config names."""
    group = typer.main.get_command(app)
    arguments = re.sub(r"(--config[=\0])[^\0]+", r"\1empty.toml", "\0".join(arguments)).split("\0")
    Path("empty.toml").touch()
    try:
        parent = group.make_context("mirror-spider", list(arguments))
        name, command, rest = group.resolve_command(parent, arguments)
        config_from(command.make_context(name, rest, parent=parent))
    except typer.Exit as stop:  # --help and --version
        assert stop.exit_code == 0


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(line, id=f"{path.name}: {' '.join(line)}")
        for path in FILES
        for line in command_lines(path)
    ],
)
def test_command_line(arguments):
    parse(arguments)


@pytest.mark.parametrize(
    ("variable", "value"), sorted({setting for path in FILES for setting in _SETTING.findall(code_of(path))})
)
def test_setting(variable, value, monkeypatch):
    if variable == "MIRROR_SPIDER_CONFIG":
        value = "empty.toml"
    monkeypatch.setenv(variable, value.strip("\"'"))
    parse(["sync"])


def test_each_scheduler_is_read():
    found = {path.name: [line[0] for line in command_lines(path)] for path in FILES if DEPLOY in path.parents}
    assert {name: commands for name, commands in found.items() if commands} == {
        "crontab": ["sync", "follow", "audit", "status"],
        "mirror-spider.service": ["sync"],
        "cronjob.yaml": ["sync"],
        "backfill-job.yaml": ["backfill"],
        "dask-job.yaml": ["follow"],
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$ .venv/bin/mirror-spider sync \\\n  --category 'cs.*'  # why", [["sync", "--category", "cs.*"]]),
        ("zcat ids.gz | A=b mirror-spider backfill - 2>log", [["backfill", "-"]]),
        ("mirror-spider check && mirror-spider status --json | jq .", [["check"], ["status", "--json"]]),
        ("sudo -u mirror-spider /opt/bin/mirror-spider keys", [["keys"]]),
        ("0 3 * * * mirror-spider sync", [["sync"]]),
        ("docker run --rm -v pith:/data mirror-spider:0.1.0 audit", [["audit"]]),
        ("cd mirror-spider && useradd mirror-spider --system", []),
    ],
)
def test_command_lines_are_found_in_shell(text, expected):
    assert list(in_shell(text)) == expected


@pytest.mark.parametrize("line", ["snyc", "sync --max-tiem 8h", "sync --max-time 8", "status --depth 1"])
def test_a_wrong_line_is_noticed(line):
    with pytest.raises(Exception) as caught:
        parse(line.split())
    assert isinstance(caught.value, UsageError) or caught.value.exit_code == 2
