"""Rejected bytes, kept for the operator. The oldest make room for the newest."""

import hashlib
import json
import re
import time
from contextlib import suppress
from pathlib import Path

from mirror_spider.limits import LIMITS
from mirror_spider.mirror.copies import claimed_name
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.net.findings import Problem
from mirror_spider.store.layout import document_key_in, document_of
from mirror_spider.text import timestamp

#: A hinted mirror may have any path after the number.
_NUMBER_IN_URL = re.compile(r"pith/([A-Z2-7]{26})\b")


def is_of_withdrawn(url: str, body: bytes, withdrawals: WithdrawalLog) -> bool:
    """Rejected bytes have no verified name. So this goes by their address, and by what they say of themselves."""
    if not withdrawals.withdrawals:
        return False
    if any(withdrawals.cover(name, None) for name in _names_in(url)):
        return True
    return withdrawals.cover(*claimed_name(body))


def _names_in(url: str) -> list[str]:
    document = document_of(document_key_in(url) or "")
    return [*_NUMBER_IN_URL.findall(url), *([document.name] if document else [])]


class Quarantine:
    def __init__(
        self, folder: Path, capacity: int = LIMITS.quarantine_bytes, files: int = LIMITS.quarantine_files
    ) -> None:
        self.folder = folder
        self._capacity = capacity
        self._files = files
        self._sizes: dict[str, int] | None = None  # oldest first; read when first needed

    def keep(self, problem: Problem) -> None:
        """Write NAME.body, and NAME.json with the URL and the reason."""
        assert problem.evidence is not None
        self.folder.mkdir(parents=True, exist_ok=True)  # each time: it may be cleared away during a long run
        sizes = self._load()
        name = hashlib.sha256(problem.url.encode() + problem.evidence).hexdigest()[:32]
        facts = {"url": problem.url, "reason": problem.reason, "detail": problem.detail}
        note = json.dumps({**facts, "at": timestamp(time.time())}, indent=2).encode()
        sizes.pop(name, None)
        needed = len(problem.evidence) + len(note)
        used = sum(sizes.values())
        while sizes and (used + needed > self._capacity or len(sizes) >= self._files):
            oldest = next(iter(sizes))
            used -= sizes.pop(oldest)
            for suffix in (".body", ".json"):
                (self.folder / (oldest + suffix)).unlink(missing_ok=True)
        (self.folder / f"{name}.body").write_bytes(problem.evidence)
        (self.folder / f"{name}.json").write_bytes(note)
        sizes[name] = needed

    def purge(self, withdrawals: WithdrawalLog) -> None:
        """Delete the copies of what is withdrawn."""
        for body in self.folder.glob("*.body"):
            note = body.with_suffix(".json")
            url = ""
            with suppress(OSError, ValueError, KeyError):
                url = json.loads(note.read_bytes())["url"]
            if is_of_withdrawn(url, body.read_bytes(), withdrawals):
                body.unlink()
                note.unlink(missing_ok=True)
        self._sizes = None

    def _load(self) -> dict[str, int]:
        if self._sizes is None:
            self._sizes = {}
            for path in sorted(self.folder.iterdir(), key=lambda path: path.stat().st_mtime):
                self._sizes[path.stem] = self._sizes.get(path.stem, 0) + path.stat().st_size
        return self._sizes
