"""The one place that prints a command's result to standard output: as text, as JSON or as CSV.

A command's work returns a result, or yields rows. Each is a dataclass whose fields are those of the JSON output; one
whose JSON has another shape has a method `as_json`. A view is a function that gives its lines for people, and prints
nothing. The command passes both to `print_result` or `print_rows`, and never looks at --json, --csv or --quiet.

Every line of text passes through `printable`, so that nothing from a document can act on a terminal.
"""

import io
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from pydantic import BaseModel

from mirror_spider.catalog.csv_cells import CsvTable
from mirror_spider.config import Config
from mirror_spider.text import printable

T = TypeVar("T")
View = Callable[[T], Iterable[str]]


def print_result(config: Config, result: T, view: View[T], *, even_if_quiet: bool = False) -> None:
    """Print one result. --quiet hides its text, so give `even_if_quiet` when the result is bad news."""
    if config.as_json:
        print_json(result)
    elif even_if_quiet or not config.quiet:
        for line in view(result):
            say(line)
        sys.stdout.flush()


def print_rows(config: Config, rows: Iterable[T], view: View[T], columns: Sequence[str]) -> None:
    """Print each row as it comes. `columns` are the JSON fields that a CSV table has."""
    if config.csv:
        table = open_csv(columns)
        for row in rows:
            table.write(json_fields(row))
    elif config.as_json:
        for row in rows:
            print_json(row)
    else:
        for row in rows:
            for line in view(row):
                say(line)


def is_for_people(config: Config) -> bool:
    """Whether the output is text, so that a closing line such as a total may follow the rows."""
    return not config.as_json and not config.csv


def say(line: str = "") -> None:
    print(printable(line))


def print_json(result: object) -> None:
    print(json.dumps(result, default=json_fields), flush=True)


def json_fields(result: Any) -> dict[str, Any]:
    """The fields of a result. Results inside it stay as they are, and `json.dumps` asks for each in turn."""
    if hasattr(result, "as_json"):
        return dict(result.as_json())
    if isinstance(result, BaseModel):
        return result.model_dump(mode="json")
    return {field.name: getattr(result, field.name) for field in fields(result)}


def open_csv(columns: Sequence[str], more_headings: Iterable[str] = ()) -> CsvTable:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever cron's locale is
    return CsvTable(sys.stdout, columns, more_headings)


def exit_for_closed_pipe() -> int:
    """Give the exit code for a closed pipe, as after `| head`, and keep Python's last flush from failing."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 128 + signal.SIGPIPE
