"""How many worker processes this machine has room for.

A container or a systemd unit may get fewer cores and less memory than the machine has. Those limits are in the files
of the process's control group, or of any group above it.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mirror_spider.limits import MIB

#: Each process, the coordinator too, is reckoned to need this much. That leaves room for the largest packs.
_MEMORY_EACH = 384 * MIB


def room_for_processes(root: Path = Path("/")) -> int:
    """At least 1, which means that the coordinator does the work itself."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _control_groups(root):
        # Each limit has one form in version 2 of control groups, and another in version 1.
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            numbers = _positive_numbers(group, files)
            if len(numbers) == 2:
                quota, period = numbers
                cores = min(cores, quota // period)
        limits = _positive_numbers(group, ["memory.max", "memory.high", "memory.limit_in_bytes"])
        memory = min([memory, *limits])
    return max(1, min(cores, memory // _MEMORY_EACH - 1))


def _control_groups(root: Path) -> Iterator[Path]:
    """The folder of each group that this process is in, and of those above it."""
    try:
        lines = (root / "proc/self/cgroup").read_bytes().splitlines()
    except OSError:  # Only Linux has them.
        return
    for line in lines:
        _, controllers, name = os.fsdecode(line).split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / level


def _positive_numbers(group: Path, files: list[str]) -> list[int]:
    """A limit that is not set is missing, `max` or -1."""
    words = []
    for name in files:
        with suppress(OSError):
            words += (group / name).read_bytes().split()
    return [int(word) for word in words if word.isdigit() and int(word) > 0]
