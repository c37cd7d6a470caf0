"""The interface that both stores implement. Every method is thread-safe, blocks, and raises `StoreError`.

A store that was just opened allows every write and waits for no outage. A run changes that with `use_guard`,
and passes what it knows to its worker processes with `handover` and `take_over`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mirror_spider.limits import LIMITS, Limits
from mirror_spider.store.guard import StoreGuard

ANY: Final = "<any>"
ABSENT: Final = "<absent>"


@dataclass(frozen=True, slots=True)
class Stored:
    body: bytes
    version: str


@dataclass(frozen=True, slots=True)
class Opened:
    size: int
    version: str
    #: Up to so many bytes, and none at the end. A failure is not retried.
    read: Callable[[int], bytes]
    close: Callable[[], None]


@dataclass(frozen=True, slots=True)
class Listed:
    key: str
    size: int
    version: str


@dataclass(frozen=True, slots=True)
class Write:
    key: str
    body: bytes
    #: ANY, ABSENT, or the version that the key must still have.
    expect: str = ANY


@dataclass(frozen=True, slots=True)
class StoreHandover:
    """What a run knows of its store, for a worker that opens the same store in another process."""

    conditional: bool
    wait_outage: float
    has_worked: bool


class Store(ABC):
    """Keys are relative and use `/`.

    A version is an opaque token that changes when an object does. Reading, writing and listing all
    give the same token for the same object.
    """

    #: A folder's absolute path, or `s3://bucket/prefix`. Never holds credentials.
    address: str

    def __init__(self, limits: Limits = LIMITS) -> None:
        self.limits = limits
        self._guard = StoreGuard()
        self._conditional = True

    @property
    def conditional(self) -> bool:
        """False where the provider refuses or ignores conditional writes. `expect` is then checked by reading."""
        return self._conditional

    @property
    def guard(self) -> StoreGuard:
        return self._guard

    def use_guard(self, guard: StoreGuard) -> None:
        self._guard = guard

    def handover(self) -> StoreHandover:
        return StoreHandover(self._conditional, self._guard.wait_outage, self._guard.has_worked)

    def take_over(
        self, handover: StoreHandover, fence: Callable[[], None], should_stop: Callable[[], bool]
    ) -> None:
        """In a worker: go on from what the run knows, under the worker's own fence."""
        self._conditional = handover.conditional
        self.use_guard(StoreGuard(fence, handover.wait_outage, should_stop, self.limits))
        if handover.has_worked:
            self._guard.note_success()

    @abstractmethod
    def get(self, key: str) -> Stored | None:
        """The object, or None if there is none. One beyond `limits.object_bytes` comes back cut off past it."""

    @abstractmethod
    def open(self, key: str) -> Opened | None:
        """An object of any size, to be read piece by piece and then closed. None if there is none."""

    @abstractmethod
    def get_many(self, keys: Sequence[str]) -> list[Stored | None]: ...

    @abstractmethod
    def put_many(self, writes: Sequence[Write]) -> list[str | None]:
        """Write distinct keys, each atomically, all durably on return.

        Gives each new version, or None where `expect` did not hold and nothing was written.
        """

    @abstractmethod
    def delete_many(self, keys: Sequence[str]) -> None:
        """Remove the objects durably. Absent keys are no error."""

    def erase_old_versions(self, prefixes: Sequence[str]) -> list[str]:
        """Remove what a versioned bucket keeps of replaced and deleted objects whose keys start so.

        Gives the prefixes under which some may remain, for lack of rights or because of Object Lock.
        """
        return []

    @abstractmethod
    def scan(self, prefix: str = "", after: str = "") -> Iterator[Listed]:
        """Stream the objects under `prefix` (empty, or ending in `/`) whose keys sort after `after`, in order.

        SeaweedFS has an order of its own, with `a/b` before `a.json`. Rely only on going on after a listed key.
        """

    @abstractmethod
    def upload(self, key: str, path: Path) -> None:
        """Store a file of any size atomically, without holding it in memory. Its old versions are erased."""

    @abstractmethod
    def download(self, key: str, path: Path) -> bool:
        """Copy an object of any size into a file. False if there is none."""

    @abstractmethod
    def prepare(self) -> None:
        """Once the mirror's lock is held: clear away what a killed run left half written."""

    def put(self, key: str, body: bytes, expect: str = ANY) -> str | None:
        return self.put_many([Write(key, body, expect)])[0]

    def find(self, keys: Iterable[str], prefixes: Sequence[str]) -> Iterator[Listed]:
        """Stream those of many keys that exist, and perhaps other objects too. All lie under the prefixes."""
        for prefix in prefixes:
            yield from self.scan(prefix)

    def read(self, key: str) -> bytes | None:
        stored = self.get(key)
        return stored.body if stored else None

    def read_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return [stored.body if stored else None for stored in self.get_many(keys)]
