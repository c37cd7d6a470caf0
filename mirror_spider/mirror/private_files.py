"""Keeping private files out of the store. A web server or a public bucket gives everyone all that lies there.

These are private: the state, the feed's key, the configuration file (its URLs may hold passwords), and the files that
`--export`, `export` and `snapshot` write (they show what the operator's lists name). The metrics are not, because an
operator may mean to publish them. Neither are public keys, or the lists that the operator has put there.
"""

import os
from pathlib import Path

from mirror_spider.config import Config
from mirror_spider.errors import UsageError
from mirror_spider.store.names import S3_SCHEME, normal_address


def require_outside_store(what: str, place: str | Path, store: str) -> None:
    """`what` names the file for the message. `store` is the value of `--to`."""
    inside = normal_address(store).rstrip("/") + "/"
    if any(f"{address}/".startswith(inside) for address in _addresses_of(str(place))):
        raise UsageError(
            f"{what} {place} lies inside the store, where it would be served to everyone.",
            "Give it a place outside --to.",
        )


def _addresses_of(place: str) -> list[str]:
    """Where it lies, and where each folder on the way to it does, for a web server follows a link out of the store."""
    if place.lower().startswith(S3_SCHEME):
        return [normal_address(place)]
    path = os.path.expanduser(place)
    folders = Path(os.path.abspath(path)).parents
    return [os.path.realpath(path), *(os.path.realpath(folder) for folder in folders)]


def check_private_options(config: Config, config_file: Path | None) -> None:
    """`StateFolder` checks the state, because it knows the default."""
    if config_file:
        require_outside_store("The configuration file", config_file, config.to)
    if config.feed_key:
        from mirror_spider.feed.signing import Unsigned  # late, so that `--help` and `verify` start quickly

        if config.feed_key.lower() != Unsigned.BY_CHOICE.value:
            require_outside_store("The private key", config.feed_key, config.to)
    if config.export:
        require_outside_store("The file of --export", config.export, config.to)
