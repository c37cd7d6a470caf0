"""A command's help. Typer's own shows Python's types, which mean nothing to those who type the command."""

from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand

RARELY_NEEDED = "Rarely needed"

#: Each command's help starts with its two.
EXAMPLES = {
    "init": (
        "pith.toml --to /srv/pith --list arxiv:cs.DL --feed-key feed.pem",
        "pith.toml --to s3://bucket/pith --upstream https://mirror.example.org",
    ),
    "check": ("--config pith.toml", "--to s3://bucket/pith --list arxiv:cs.DL"),
    "sync": ("--to /srv/pith --list arxiv:cs.DL --list papers.bib", "--to /srv/pith 1904.01631 --depth 1"),
    "backfill": ("papers.csv --to /srv/pith --dry-run", "arxiv:2412 --to /srv/pith --export left.txt"),
    "follow": ("https://mirror.example.org --to /srv/pith --upstream-key feed.pem.pub", "--config pith.toml"),
    "verify": ("bundle.json", "/srv/pith --quiet"),
    "audit": ("--to /srv/pith", "--to /srv/pith --sample 10 --repair"),
    "status": ("--to /srv/pith", "--to /srv/pith --max-age 2d --quiet"),
    "list": ("--to /srv/pith --list papers.bib --csv", "--to /srv/pith --status missing --category cs.DL"),
    "search": ("sparse graphs --to /srv/pith", "'spars*' --to /srv/pith --category cs.DL --json"),
    "changes": ("--to /srv/pith --after 30d", "--to /srv/pith --after 2026-01-01 --csv"),
    "notices": ("--to /srv/pith --list papers.bib", "1904.01631 --to /srv/pith"),
    "show": ("1904.01631 --to /srv/pith", "1904.01631 --to /srv/pith --diff"),
    "export": ("deposit --as bagit --to /srv/pith", "tables --as csv --to /srv/pith --category cs.DL"),
    "snapshot": ("holdings.txt --to /srv/pith", "paper.txt --to /srv/pith --list papers.bib"),
    "compare": ("https://mirror.example.org --to /srv/pith", "holdings.txt --to /srv/pith --csv"),
    "withdraw": ("1904.01631 --to /srv/pith --dry-run", "1904.01631 --to /srv/pith --reason 'Court order'"),
    "restore": ("1904.01631 --to /srv/pith --dry-run", "1904.01631 --to /srv/pith"),
    "prune": ("--to /srv/pith", "--to /srv/pith --yes"),
    "keys": ("--json", "--trust new-key.json"),
    "serve": ("--to /srv/pith", "--to s3://bucket/pith --port 8080"),
    "demo": ("", "--to /tmp/demo"),
}


class PlainHelpCommand(TyperCommand):
    def get_short_help_str(self, limit: int = 45) -> str:
        """The whole first sentence, for the list of commands. Typer would cut it at the end of the line."""
        return super().get_short_help_str(len(self.help or ""))

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section("Examples"):
            for example in EXAMPLES[str(self.name)]:
                formatter.write(f"  mirror-spider {self.name} {example}".rstrip() + "\n")  # never wrapped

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
        for title in sorted(sections, key=lambda title: title == RARELY_NEEDED):
            with formatter.section(title):
                formatter.write_dl(sections[title])
