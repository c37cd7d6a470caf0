"""Choosing the next place to ask for a bundle. No I/O happens here."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchReason
from mirror_spider.pith import Document, Reason
from mirror_spider.pith.links import BUNDLE_PATHS, SUFFIX, hinted_urls
from mirror_spider.urls import check_url, origin_of

#: What a site may answer for a path that it does not have. Its other path is then worth a try.
PERHAPS_WRONG_PATH = (FetchReason.HTTP_403, FetchReason.ROBOTS, Reason.NOT_JSON, Reason.UNKNOWN_DOCUMENT)


@dataclass(frozen=True, slots=True)
class BundleSite:
    base: str
    #: Addresses of a bundle, with `{suffix}` for the ID. The later ones are fallbacks.
    patterns: tuple[str, ...]
    #: Only a site that the operator named is believed about anything unsigned.
    named: bool

    @classmethod
    def source(cls, base: str) -> "BundleSite":
        return cls(base, tuple(base + path for path in BUNDLE_PATHS), named=True)

    @property
    def identity(self) -> str:
        return self.base.replace("://www.", "://", 1)


def sort_urls(urls: Iterable[str], limit: int) -> tuple[list[BundleSite], list[tuple[str, str]]]:
    """Group address patterns into at most `limit` sites. Also gives those that cannot be used, and why."""
    grouped: dict[str, list[str]] = {}
    unusable = []
    for url in islice(urls, LIMITS.hinted_urls):
        try:
            base = _base_of(url)
        except ValueError as error:
            unusable.append((url, str(error)))
            continue
        if base in grouped or len(grouped) < limit:
            patterns = grouped.setdefault(base, [])
            if url not in patterns and len(patterns) < LIMITS.paths_per_site:
                patterns.append(url)
    sites = [BundleSite(base, tuple(patterns), named=False) for base, patterns in grouped.items()]
    return sites, unusable[:limit]


class Hints(NamedTuple):
    sites: tuple[BundleSite, ...]
    #: The patterns of all those sites.
    patterns: tuple[str, ...]
    #: Each address that cannot be used, and why.
    unusable: tuple[tuple[str, str], ...]


def hints_in(bundle: Document) -> Hints:
    urls = islice(hinted_urls(bundle), LIMITS.hinted_urls)
    return _sort_hints(tuple(url.replace(bundle.name, SUFFIX) for url in urls))


@lru_cache(maxsize=1)
def _sort_hints(patterns: tuple[str, ...]) -> Hints:
    """Nearly all bundles have the same hints, so the last answer is kept."""
    sites, unusable = sort_urls(patterns, LIMITS.hints_per_bundle)
    return Hints(tuple(sites), patterns_of(sites), tuple(unusable))


def patterns_of(sites: Iterable[BundleSite]) -> tuple[str, ...]:
    return tuple(pattern for site in sites for pattern in site.patterns)


def sites_of(patterns: Iterable[str]) -> list[BundleSite]:
    return sort_urls(patterns, LIMITS.known_mirrors)[0]


@lru_cache(maxsize=1024)
def _base_of(url: str) -> str:
    check_url(url)
    origin = origin_of(url)
    if SUFFIX in origin:
        raise ValueError("the URL has no valid host")
    path = "/" + url.partition("://")[2].partition("/")[2]
    prefix = next((path.removesuffix(known) for known in BUNDLE_PATHS if path.endswith(known)), "")
    return origin + prefix


class Search:
    """The order in which sites are asked for one bundle: each once, named sources first."""

    def __init__(self, sources: Iterable[BundleSite], mode: str) -> None:
        self._mode = mode
        self._sources = list(sources)
        self._hints: list[BundleSite] = []
        self._last_resorts: list[BundleSite] = []
        self._asked: set[str] = set()
        #: A valid copy that is no older than what is held has been seen.
        self.satisfied = False

    @property
    def wants_mirrors(self) -> bool:
        """Whether the sources are done with, and mirrors come next."""
        return not self._sources and (
            self._mode == "all" or (self._mode == "failover" and not self.satisfied)
        )

    def add_hints(self, sites: Iterable[BundleSite]) -> None:
        self._hints += sites

    def add_last_resorts(self, sites: Iterable[BundleSite]) -> None:
        """Mirrors that only other bundles have named. They are asked only while no good copy is found."""
        self._last_resorts += sites

    def next_site(self) -> BundleSite | None:
        while candidates := self._candidates():
            site = candidates.pop(0)
            if site.identity not in self._asked:
                self._asked.add(site.identity)
                return site
        return None

    def _candidates(self) -> list[BundleSite]:
        if self.satisfied and self._mode != "all":
            return []
        if self._sources or self._mode == "none":
            return self._sources
        return self._hints if self._hints or self.satisfied else self._last_resorts
