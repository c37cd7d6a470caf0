"""The signature of a head, and the operator's key files."""

import base64
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mirror_spider.errors import UsageError
from mirror_spider.feed.format import Head
from mirror_spider.pith import Key, Rejected, parse_json
from mirror_spider.pith.strict_json import canonical_json, without

# So that a signature which the same key made for another purpose is never a head's.
_PURPOSE = b"mirror-spider feed head\n"


class Unsigned(Enum):
    #: `--feed-key none`, as opposed to a key that was forgotten.
    BY_CHOICE = "none"


FeedKey = Ed25519PrivateKey | Unsigned | None


def load_feed_key(file: str | None) -> FeedKey:
    if file is None:
        return None
    if file.lower() == Unsigned.BY_CHOICE.value:
        return Unsigned.BY_CHOICE
    # Imported late, as most runs have no key.
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(_read(file, "--feed-key"), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise UsageError(
            f"{file} is not an Ed25519 private key in PEM without a passphrase.",
            "Make one for --feed-key with `openssl genpkey -algorithm ed25519`.",
        )
    return key


def public_pem(key: FeedKey) -> str | None:
    """The file that followers give to `--upstream-key`."""
    if not isinstance(key, Ed25519PrivateKey):
        return None
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def load_upstream_key(file: str) -> Key:
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        key = load_pem_public_key(_read(file, "--upstream-key"))
        if isinstance(key, Ed25519PublicKey):
            return Key(file, key.public_bytes_raw())  # which refuses a weak one
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise UsageError(
        f"{file} is not a usable Ed25519 public key in PEM.",
        "For --upstream-key, ask the upstream's operator for the output of `openssl pkey -in KEY -pubout`.",
    )


def sign(head: Head, key: FeedKey) -> Head:
    signature = None
    if isinstance(key, Ed25519PrivateKey):
        signature = base64.b64encode(key.sign(_message(parse_json(head.encode())))).decode()
    return head.model_copy(update={"signature": signature})


def is_signed_by(body: bytes, keys: Sequence[Key]) -> bool:
    """Judges the JSON as served, not the model, so that fields unknown to this release are covered too."""
    try:
        values = parse_json(body)
    except Rejected:
        return False
    signature = values.get("signature") if isinstance(values, dict) else None
    return isinstance(signature, str) and any(key.signed(_message(values), signature) for key in keys)


def _message(values: dict[str, Any]) -> bytes:
    return _PURPOSE + canonical_json(without(values, "signature"))


def _read(file: str, option: str) -> bytes:
    try:
        content = Path(file).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read the key file {file}: {error.strerror}.", f"Check {option}.") from None
    if content.count(b"-----BEGIN") > 1:  # only the first would count
        raise UsageError(f"{file} holds more than one key.", f"Give {option} a file with only one.")
    return content
