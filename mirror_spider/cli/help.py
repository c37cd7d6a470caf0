"""A command's help. Typer's own shows Python's types, which mean nothing to those who type the command."""

from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand


class PlainHelpCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = ["[OPTIONS]"]
        for parameter in self.params:
            if isinstance(parameter, TyperArgument):
                name = str(parameter.metavar) if parameter.nargs == 1 else f"{parameter.metavar}..."
                pieces.append(name if parameter.required else f"[{name}]")
        return pieces

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        parameter: Any
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((parameter.metavar, parameter.help))
            else:
                flags = sorted(parameter.opts + parameter.secondary_opts, key=len)
                spelling = f"{', '.join(flags)} {parameter.metavar or ''}".strip()
                sections[parameter.rich_help_panel or "Options"].append((spelling, parameter.help))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)
