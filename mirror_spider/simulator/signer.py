"""Digests and signatures, as the registry makes them."""

import base64
import hashlib
import json
import secrets
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

Json = dict[str, Any]


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def digest(value: Any, *, escaped: bool = False) -> str:
    """The SHA-256 of a value's canonical JSON, in the plain or the escaped form."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=escaped))


def digest_without(tree: Json, *names: str, escaped: bool = False) -> str:
    return digest({name: value for name, value in tree.items() if name not in names}, escaped=escaped)


def compact(value: Any) -> bytes:
    """JSON as the site sends it: no white space, keys unsorted."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


class SigningKey:
    """An Ed25519 key pair. It is random unless seeded, because anyone who knows the seed can sign."""

    def __init__(self, key_id: str | None = None, seed: int | str | None = None) -> None:
        secret = secrets.token_bytes(32) if seed is None else bytes.fromhex(sha256(f"simulator key {seed}"))
        self._private = Ed25519PrivateKey.from_private_bytes(secret)
        self._raw = self._private.public_key().public_bytes_raw()
        self.fingerprint = hashlib.sha256(self._raw).hexdigest()[:32]
        self.key_id = key_id or f"simulator-{self.fingerprint[:8]}"

    def public(self) -> Json:
        """The key object, as in a bundle's `public_keys`."""
        spelled = base64.b32encode(hashlib.sha256(self._raw).digest()).decode()
        return {
            "key_id": self.key_id,
            "algorithm": "ed25519",
            "format": "raw",
            "public_key_b64": base64.b64encode(self._raw).decode(),
            "public_key_hex": self._raw.hex(),
            "fingerprint_sha256_b32_first128bits": spelled[:26],
            "fingerprint_sha256_hex": self.fingerprint,
            "rotates_at": None,
            "url": "/pith-signing-key.json",
            "notes": "This key belongs to mirror-spider's simulator and signs made-up papers only. "
            "Never add it to the trusted keys of a mirror that holds real records.",
        }

    def write_trust_file(self, path: str | Path, **extra: Any) -> Path:
        """Write a file for `--trust`. `extra` adds fields such as `revoked` or `not_after`."""
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.public() | extra, indent=2, default=str) + "\n", encoding="utf-8")
        return path

    def sign(self, hex_digest: str, signed_message: str, signed_at: str) -> Json:
        """A signature object over the 32 bytes of a digest."""
        return {
            "signature_status": "signed_v1",
            "algorithm": "ed25519",
            "key_id": self.key_id,
            "public_key_fingerprint": self.fingerprint,
            "signature_b64": base64.b64encode(self._private.sign(bytes.fromhex(hex_digest))).decode(),
            "signed_message": signed_message,
            "signed_at": signed_at,
        }
