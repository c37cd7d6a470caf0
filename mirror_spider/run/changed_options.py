"""Which waiting jobs get a new try because a run has other keys or another scope than the last one."""

from typing import NamedTuple

from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import JobState
from mirror_spider.mirror.descriptor import SCOPE
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.pith import Keyring, Reason


class WaitingJobs(NamedTuple):
    state: JobState
    #: That of their last try. None for any.
    reason: str | None = None

    def include(self, state: JobState, reason: str) -> bool:
        return state == self.state and self.reason in (None, reason)


def keys_as_saved(keys: Keyring) -> list[str]:
    return sorted(f"{key.key_id} {key.fingerprint} {key.not_after} {key.revoked}" for key in keys)


def has_other_keys(mirror: OpenMirror, ledger: Ledger) -> bool:
    return ledger.get(meta.KEYS) not in (None, keys_as_saved(mirror.keys))


def jobs_to_try_again(mirror: OpenMirror, ledger: Ledger) -> list[WaitingJobs]:
    """A run queues them when it starts, and a dry run counts them."""
    jobs = []
    if has_other_keys(mirror, ledger):
        jobs.append(WaitingJobs(JobState.FAILED, Reason.UNTRUSTED_KEY))
    if ledger.get(SCOPE) not in (None, mirror.descriptor.scope):
        jobs.append(WaitingJobs(JobState.OUT_OF_SCOPE))
    return jobs
