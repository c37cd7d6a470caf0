"""Reading the operator's trust files."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from mirror_spider.errors import UsageError
from mirror_spider.pith import BadKey, Key, Keyring, Rejected, parse_json
from mirror_spider.text import timestamp


def load_keys(files: Iterable[str]) -> Keyring:
    entries = []
    for file in files:
        try:
            content = parse_json(Path(file).expanduser().read_bytes())
        except OSError as error:
            raise UsageError(
                f"Cannot read the trust file {file}: {error.strerror}.", "Check --trust."
            ) from None
        except Rejected as rejection:
            raise UsageError(f"The trust file {file} cannot be used: {rejection.detail}.") from None
        entries += [(file, entry) for entry in (content if isinstance(content, list) else [content])]

    # An entry that only limits a key may stand in any file, so the keys themselves are read first.
    entries.sort(key=lambda pair: "public_key" not in str(pair[1]))
    keys = Keyring.builtin()
    for file, entry in entries:
        try:
            keys = keys.with_keys([entry])
        except BadKey as error:
            raise UsageError(
                f"The trust file {file} cannot be used: {error}.",
                "It should hold a key object as in a bundle's `public_keys`, or a list of them.",
            ) from None
    return keys


def is_revoked(keys: Keyring, *key_ids: str | None) -> bool:
    """Whether any of them is."""
    return any(key.revoked and key.key_id in key_ids for key in keys)


@dataclass(frozen=True)
class ListedKey:
    key_id: str
    fingerprint: str
    #: "trusted", "retired" or "revoked".
    status: str
    not_after: str | None
    built_in: bool


@dataclass(frozen=True)
class KeyList:
    """The result of `keys`."""

    keys: list[ListedKey]


def list_keys(files: Iterable[str]) -> KeyList:
    return KeyList([_listed(key) for key in load_keys(files)])


def _listed(key: Key) -> ListedKey:
    status = "trusted"
    if key.revoked:
        status = "revoked"
    elif key.not_after and key.not_after < datetime.now(UTC):
        status = "retired"
    return ListedKey(
        key_id=key.key_id,
        fingerprint=key.fingerprint,
        status=status,
        not_after=timestamp(key.not_after.timestamp()) if key.not_after else None,
        built_in=key.is_built_in,
    )
