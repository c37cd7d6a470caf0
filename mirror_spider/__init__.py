"""A verifying mirror for Pith. The public Python interface is what `__all__` lists here and in `mirror_spider.pith`."""

from importlib import import_module
from typing import TYPE_CHECKING

from mirror_spider.errors import MirrorError

if TYPE_CHECKING:
    from mirror_spider.catalog.api import Change, Claim, Mirror, Notice, NoticeRow, Paper, Work, open_mirror

__version__ = "0.2.0"
__all__ = ["Change", "Claim", "Mirror", "MirrorError", "Notice", "NoticeRow", "Paper", "Work", "open_mirror"]

if not TYPE_CHECKING:  # a type checker would take any name for one that exists

    def __getattr__(name: str) -> object:
        """Imported at first use, so that `--help` and `mirror_spider.pith` do not pay for the catalog."""
        if name in __all__:
            return getattr(import_module("mirror_spider.catalog.api"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
