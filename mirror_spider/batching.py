"""Cutting a long supply of items into batches, without holding more than one batch."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batches(items: Iterable[T], count: int) -> Iterator[list[T]]:
    """Each has `count` items, apart from the last."""
    rest = iter(items)
    while batch := list(islice(rest, count)):
        yield batch


def batches_by_size(
    items: Iterable[T], size_of: Callable[[T], int], size: int, count: int | None = None
) -> Iterator[list[T]]:
    """A batch ends with the item that brings it to `size`, or to `count` items."""
    batch: list[T] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if total >= size or len(batch) == count:
            yield batch
            batch = []
            total = 0
    if batch:
        yield batch
