"""The rate and intervals of a mirror's schedule, by which `status` and the pages say what is due.

A run by hand with other options must not pass for the schedule. So the usual pace is that of the first `sync`, and
changes only when two in a row give another. Runs with `--listed-only`, or a very short interval, do not count.
"""

from dataclasses import replace

from mirror_spider.config import Config
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import MetaKey, Pace
from mirror_spider.limits import HOUR

_LAST_SYNC = MetaKey[Pace | None]("last_pace", Pace | None)
#: The held records that the last sync ignored.
IGNORED = MetaKey[list[str]]("ignored", list[str], "[]")


def pace_of(config: Config) -> Pace:
    return Pace(config.rate, config.refresh_after, config.refresh_max or 0)


def longest_wait_after_miss(config: Config) -> float:
    """`--refresh-after 0s` makes everything due, whatever `--refresh-max` says."""
    if config.refresh_after == 0:
        return 0
    return max(config.refresh_after, config.refresh_max or 0)


def usual_pace(ledger: Ledger, config: Config) -> Pace:
    return ledger.get(meta.PACE) or replace(pace_of(Config.model_validate({})), rate=config.rate)


def pace_as_asked(ledger: Ledger, config: Config) -> Pace:
    """The usual pace, but for the options that were given."""
    given = {"rate", "refresh_after", "refresh_max"} & config.model_fields_set
    return replace(usual_pace(ledger, config), **{name: getattr(pace_of(config), name) for name in given})


def remember_pace(ledger: Ledger, config: Config) -> None:
    pace = pace_of(config)
    usual = usual_pace(ledger, config)
    if not config.listed_only and config.refresh_after >= HOUR:
        if ledger.get(_LAST_SYNC) in (None, pace):
            usual = pace
        ledger.set(_LAST_SYNC, pace)
    ledger.set(meta.PACE, usual)
