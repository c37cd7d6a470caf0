"""The work of `status`."""

from typing import Any

from mirror_spider.config import Config
from mirror_spider.ledger.database import Ledger
from mirror_spider.mirror.overview import describe_mirror, describe_troubles
from mirror_spider.mirror.pace import pace_as_asked
from mirror_spider.mirror.reading import reading
from mirror_spider.sync.list_table import export, leftovers_in


def status(config: Config) -> dict[str, Any]:
    with reading(config) as (mirror, found):
        ledger = found or Ledger(None)
        result = {
            "store": mirror.store.address,
            "has_ledger": found is not None,
            **describe_mirror(mirror.descriptor, ledger, config, pace_as_asked(ledger, config)),
            **describe_troubles(ledger),
            "withdrawn": [entry.target for entry in mirror.withdrawals.withdrawals],
        }
        if config.export:
            result["export"] = {"file": config.export, "lines": export(config.export, leftovers_in(ledger))}
    age = result["last_good_run_age"]
    result["too_old"] = config.max_age is not None and (age is None or age > config.max_age)
    return result
