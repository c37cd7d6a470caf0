"""After an `untrusted_key` alarm, leaving the offered key in a file. Trusting it stays the operator's act."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any

from mirror_spider.pith import BadKey, Key, Reason, Rejected, parse_json
from mirror_spider.pith.fields import list_at
from mirror_spider.run.report import Report
from mirror_spider.store.disk import replacing


def leave_offered_keys(report: Report) -> None:
    """Adds the steps to each alarm whose key is in a quarantined bundle."""
    if report.details.quarantine is None:
        return
    quarantine = Path(report.details.quarantine)
    for name, alarm in report.alarms.items():
        if alarm.reason != Reason.UNTRUSTED_KEY:
            continue
        for key, entry in _keys_in(quarantine):
            # Any hinted mirror can put a key in the quarantine. Only the one that raised the alarm counts.
            if f"{key.key_id!r} (fingerprint {key.fingerprint})" not in alarm.message:
                continue
            # With the fingerprint in its name, a file that the operator trusts never comes to hold another key.
            file = quarantine.with_name(f"offered-key-{key.fingerprint}.json")
            with suppress(OSError):
                _write_unless_whole(file, entry)
                steps = (
                    f"The offered key is in {file}, and is not trusted."
                    f" 1. Confirm its fingerprint with Pith, by another channel than {alarm.source}."
                    f" 2. If it is right, run again with --trust {quote(str(file))}."
                    " 3. Copy the file to a lasting place, and add it to `trust` in the configuration file."
                )
                report.alarms[name] = replace(alarm, message=f"{alarm.message} {steps}")
            break


def _write_unless_whole(file: Path, entry: Any) -> None:
    """The operator may have added a limit to a file that is whole."""
    try:
        parse_json(file.read_bytes())
    except (FileNotFoundError, Rejected):
        with replacing(file) as new:
            new.write(json.dumps(entry, indent=2).encode() + b"\n")


def _keys_in(quarantine: Path) -> Iterator[tuple[Key, Any]]:
    for body in quarantine.glob("*.body"):
        with suppress(OSError, Rejected):
            for entry in list_at(parse_json(body.read_bytes()), "public_keys"):
                with suppress(BadKey):
                    yield Key.from_object(entry), entry
