"""Where `--arxiv-metadata` points."""

from pathlib import Path

from mirror_spider.arxiv.sets import ArxivSet
from mirror_spider.config import DEFAULT_SOURCE, Config
from mirror_spider.errors import UsageError
from mirror_spider.urls import is_http, site_of, split_credentials

ARXIV_SERVICE = "https://oaipmh.arxiv.org/oai"


def metadata_source(config: Config) -> str | Path | None:
    """The URL of an OAI-PMH service, without credentials, or the path of a snapshot."""
    given = config.arxiv_metadata
    if given is None:
        return ARXIV_SERVICE if set(map(site_of, config.source)) <= {DEFAULT_SOURCE} else None
    if given.lower() in ("arxiv", "none"):
        return ARXIV_SERVICE if given.lower() == "arxiv" else None
    if is_http(given):
        try:
            site_of(given)
        except ValueError as error:
            raise UsageError(f"--arxiv-metadata is not valid: {error}.") from None
        return split_credentials(given)[0]
    if not (path := Path(given).expanduser()).is_file():
        raise UsageError(
            f"There is no snapshot file {given!r}.",
            "--arxiv-metadata takes `arxiv`, the URL of an OAI-PMH service, a snapshot file or `none`.",
        )
    return path


def require_metadata(category: ArxivSet, source: str | Path | None) -> None:
    if source is None:
        raise UsageError(
            f"{category} can only be listed from arXiv's metadata.",
            "Give --arxiv-metadata `arxiv`, the URL of an OAI-PMH service, or a snapshot file.",
        )
