"""Ed25519 public keys, and the set of them that an operator trusts."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mirror_spider.pith.fields import parse_time

_PITH_KEY = {"key_id": "pith-v1-2026-05", "public_key_b64": "stVStoiQhXFxp4s2pdzPNoqVNBMojDU/fJ2db5S3CbM="}
_PRIME = 2**255 - 19
_CURVE_D = -121665 * pow(121666, -1, _PRIME) % _PRIME


class BadKey(ValueError):
    """A key object cannot be used."""


@dataclass(frozen=True, slots=True)
class Key:
    key_id: str
    raw: bytes
    #: Once the clock has passed this, nothing new is accepted under the key.
    not_after: datetime | None = None
    revoked: bool = False

    def __post_init__(self) -> None:
        if len(self.raw) != 32:
            raise BadKey(f"key {self.key_id!r} is not 32 bytes long")
        if _has_small_order(self.raw):
            raise BadKey(f"key {self.key_id!r} is a weak key, under which anyone can sign")

    @classmethod
    def from_object(cls, entry: Any) -> "Key":
        """Read a key object, as in a bundle's `public_keys` or a trust file."""
        key_id = _key_id(entry)
        if str(entry.get("algorithm", "ed25519")).lower() != "ed25519":
            raise BadKey(f"key {key_id!r} is not an Ed25519 key")
        try:
            spellings = {
                decode(entry[name])
                for name, decode in (("public_key_b64", _from_base64), ("public_key_hex", bytes.fromhex))
                if entry.get(name) is not None
            }
        except (ValueError, TypeError):
            raise BadKey(f"key {key_id!r} is not valid base64 or hex") from None
        if len(spellings) != 1:
            raise BadKey(f"key {key_id!r} needs `public_key_b64` or `public_key_hex`, and they must agree")
        revoked = entry.get("revoked", False)
        if not isinstance(revoked, bool):
            raise BadKey(f"`revoked` of key {key_id!r} must be true or false")
        return cls(key_id, spellings.pop(), _not_after(key_id, entry.get("not_after")), revoked)

    def to_object(self) -> dict[str, Any]:
        """As a trust file has it, with its limits. `from_object` reads it back."""
        return {
            "key_id": self.key_id,
            "algorithm": "ed25519",
            "public_key_b64": base64.b64encode(self.raw).decode(),
            "fingerprint": self.fingerprint,
            "revoked": self.revoked,
            "not_after": self.not_after and self.not_after.isoformat().replace("+00:00", "Z"),
        }

    @property
    def is_built_in(self) -> bool:
        """Whether it needs no trust file. Pith's key under another id does need one."""
        own = Keyring.builtin().get(self.key_id)
        return own is not None and own.raw == self.raw

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.raw).hexdigest()[:32]

    def signed(self, digest: bytes, signature_b64: str) -> bool:
        try:
            _public_key(self.raw).verify(_from_base64(signature_b64), digest)
        except (InvalidSignature, ValueError):
            return False
        return True


class Keyring:
    """An immutable set of trusted keys."""

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        keys = list(keys)
        self._keys: dict[str, Key] = {}
        for key in keys:
            if self._keys.get(key.key_id, key).raw != key.raw:
                raise BadKey(f"two different keys have the id {key.key_id!r}")
            # The strictest mention wins, so neither the order of trust files nor a second id lifts a limit.
            mentions = [other for other in keys if other.raw == key.raw]
            not_after = min((other.not_after for other in mentions if other.not_after), default=None)
            self._keys[key.key_id] = Key(key.key_id, key.raw, not_after, any(m.revoked for m in mentions))

    @classmethod
    def builtin(cls) -> "Keyring":
        """Pith's own key alone."""
        return cls([Key.from_object(_PITH_KEY)])

    def with_keys(self, entries: Any) -> "Keyring":
        """This ring and a key object, or a list of them. An entry that limits a known key needs only its id."""
        keys = list(self)
        for entry in entries if isinstance(entries, list) else [entries]:
            known = self.get(_key_id(entry))
            if known and not entry.keys() & {"public_key_b64", "public_key_hex"}:
                if not entry.keys() & {"revoked", "not_after"}:
                    raise BadKey(f"the entry for {known.key_id!r} has no key, `revoked` or `not_after`")
                entry = {**entry, "public_key_hex": known.raw.hex()}
            keys.append(Key.from_object(entry))
        return Keyring(keys)

    def get(self, key_id: str) -> Key | None:
        return self._keys.get(key_id)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys.values())


@lru_cache(maxsize=256)
def _public_key(raw: bytes) -> Ed25519PublicKey:
    return Ed25519PublicKey.from_public_bytes(raw)


def _key_id(entry: Any) -> str:
    if not isinstance(entry, dict) or not isinstance(entry.get("key_id"), str) or not entry["key_id"]:
        raise BadKey("a key must be a JSON object with a `key_id`")
    return str(entry["key_id"])


def _from_base64(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _not_after(key_id: str, value: Any) -> datetime | None:
    if value is None:
        return None
    time = parse_time(value) if isinstance(value, str) else None
    if time is None:
        raise BadKey(f"`not_after` of key {key_id!r} must be a date such as 2027-01-31")
    is_whole_day = len(value) <= len("2027-01-31")
    return time + timedelta(days=1, seconds=-1) if is_whole_day else time


@lru_cache(maxsize=256)
def _has_small_order(raw: bytes) -> bool:
    """cryptography accepts the eight points of small order, under which one signature fits any message."""
    y = (int.from_bytes(raw, "little") & (2**255 - 1)) % _PRIME
    # Orders 1, 2 and 4 have y = 1, -1 and 0. Order 8 doubles to y = 0, which on this curve means x² = -y².
    return y in (0, 1, _PRIME - 1) or (_CURVE_D * y**4 + 2 * y**2 - 1) % _PRIME == 0
