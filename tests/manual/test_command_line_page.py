"""docs/command-line.md has every command and option."""

import pytest

from tests.manual.option_reference import COMMANDS, PAGE, table, updated_page
from tests.support.cli import run


def test_the_table_of_options_is_up_to_date():
    assert PAGE.read_text() == updated_page(), "run `python -m tests.manual.option_reference`"


def test_a_row_has_the_default_and_the_commands():
    assert "| `--port PORT` | Listen on this port. 0 picks a free one. Default: 8000. | `serve` |" in table()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_described(name):
    assert f"\n| `{name}" in PAGE.read_text().partition("## Options")[0]


def test_the_list_of_commands_cuts_no_sentence_short():
    assert "..." not in run("--help").out.partition("Commands:")[2]
