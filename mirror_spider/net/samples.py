"""Records that a source can be asked for, to tell "it lacks this record" from "it has stopped working"."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

from mirror_spider.pith import Kind

RESOLVER: Final = "resolver"
#: A part of a source that can fail by itself.
Route = Kind | Literal["resolver"]


class Sample(NamedTuple):
    number: str | None
    paper: str | None


@dataclass(frozen=True)
class Samples:
    #: By source: a record that it has given in this run.
    served: Mapping[str, Sample] = field(default_factory=dict)
    #: By source: records that it had when it was last asked.
    known: Mapping[str, tuple[Sample, ...]] = field(default_factory=dict)
    #: Held records, from whatever source.
    held: tuple[Sample, ...] = ()
    #: Wanted records from far down the queue.
    queued: tuple[Sample, ...] = ()
    #: By source and route, for one that worked in an earlier run: addresses at which it should answer.
    routes: Mapping[tuple[str, str], tuple[str, ...]] = field(default_factory=dict)
