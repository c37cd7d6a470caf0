"""Reading ahead in a stream that may break off."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

T = TypeVar("T")


class Damaged(Exception):
    """The rest of the list cannot be read. `line` is where that began, when it is known."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def look_ahead(items: Iterator[T], budget: int, cost: Callable[[T], int]) -> tuple[list[T], Iterator[T]]:
    """The first items, and the whole stream again. Damage waits until the reader gets to it."""
    head: list[T] = []
    try:
        for item in items:
            head.append(item)
            budget -= cost(item)
            if budget <= 0:
                break
    except Damaged as damage:
        return head, chain(head, _raising(damage))
    return head, chain(head, items)


def _raising(damage: Damaged) -> Iterator[T]:
    yield from ()
    raise damage
