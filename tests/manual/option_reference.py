"""The table of options in docs/command-line.md, made from the commands' own help.

To update the page, run `python -m tests.manual.option_reference`.
"""

import re
from collections import defaultdict
from pathlib import Path

import typer
from typer.core import TyperOption

from mirror_spider.cli.app import app

PAGE = Path(__file__).parents[2] / "docs/command-line.md"
COMMANDS = typer.main.get_command(app).commands
_TABLE = re.compile(r"^\| option \| meaning \| commands \|\n(?:\|.*\n)*", re.MULTILINE)


def _names(commands):
    return ", ".join(f"`{name}`" for name in commands)


def _taken_by(commands):
    others = [name for name in COMMANDS if name not in commands]
    return f"all except {_names(others)}" if 0 < len(others) <= 3 else _names(commands)


def _as_markdown(text):
    """Options, patterns and paths become code, so that Markdown leaves their characters alone."""
    return re.sub(r"'([^' ]*\*)'|(?<=\s)(--[a-z-]+|\S*[*~]\S*?(?=\.?(?:\s|$)))", r"`\1\2`", text)


def table():
    """An option has one row for each meaning that it has."""
    rows = defaultdict(list)
    for name, command in COMMANDS.items():
        for option in command.params:
            if isinstance(option, TyperOption):
                flags = [option.opts[0] + (f" {option.metavar}" if option.metavar else "")]
                flags += option.opts[1:] + option.secondary_opts
                rows[_names(flags).replace("|", r"\|"), _as_markdown(option.help)].append(name)
    lines = ["| option | meaning | commands |", "| --- | --- | --- |"]
    for flags, meaning in sorted(rows, key=lambda row: re.match(r"`([\w-]+)", row[0])[1]):
        lines.append(f"| {flags} | {meaning} | {_taken_by(rows[flags, meaning])} |")
    return "\n".join(lines) + "\n"


def updated_page():
    page, count = _TABLE.subn(lambda _: table(), PAGE.read_text())
    assert count == 1, f"{PAGE} must have one table of options"
    return page


if __name__ == "__main__":
    PAGE.write_text(updated_page())
