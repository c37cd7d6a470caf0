"""What stands in for a `Run` under `--dry-run`."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mirror_spider.ledger.database import Ledger
from mirror_spider.run.context import Context


class DryRun(Context):
    """It has a ledger of its own, into which arXiv's metadata can be read."""

    def __init__(self, context: Context, ledger: Ledger) -> None:
        super().__init__(context.config, context.report, context.stop, context.progress, context.limits)
        self.ledger = ledger
        self.outages = self.outage_policy(self.ledger, self.tick)

    def tick(self) -> None:
        """There is nothing to publish or save."""


@contextmanager
def scratch_copy(ledger: Ledger) -> Iterator[Ledger]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ledger")
        ledger.copy_to(path)
        with closing(Ledger(path)) as copy:
            yield copy
