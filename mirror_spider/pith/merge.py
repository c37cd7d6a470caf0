"""The merge that turns a bundle's events into its state."""

from mirror_spider.pith.fields import Json, dig, number_or_none, text_at
from mirror_spider.pith.reasons import Reason, require
from mirror_spider.pith.strict_json import is_same_json, stated_or_plain_hash

MERGE_VERSION = "pith-open-graph-merge-v1"
KNOWN_EVENT_TYPES = ("record_created", "graph_snapshot")

_ENTRY_FIELDS = ("event_id", "target", "created_at", "signer", "payload")
_LISTS_NEVER_SEEN_FILLED = (
    "author_attestations",
    "timestamp_anchors",
    "storage_attestations",
    "citation_signatures",
    "replication_records",
    "corrections",
    "mirror_hints",
)


def merge_state(bundle: Json) -> Json:
    """Rebuild a verified bundle's state from its events, `state_sha256` included.

    Exact for the event types that have been seen. Events of other types are counted but not applied.
    """
    created, snapshots = (
        [event for event in bundle["events"] if event.get("event_type") == kind] for kind in KNOWN_EVENT_TYPES
    )
    applied = created[:1] + snapshots
    state = {
        "state_type": "pith_open_graph_state",
        "state_version": "1.0",
        "pith_number": bundle["pith_number"],
        "merge_version": MERGE_VERSION,
        "event_count": len(bundle["events"]),
        "valid_event_count": len(applied),
        "invalid_event_count": 0,
        "equivocation_count": 0,
        "current": {
            "canonical_record": bundle["canonical_record"],
            "source_aliases": bundle.get("source_aliases", []),
            "record_created": _entry(created[0]) if created else None,
            "graph_snapshots": [_entry(event) for event in snapshots],
            **{name: [] for name in _LISTS_NEVER_SEEN_FILLED},
        },
        "equivocations": [],
        "invalid_events": [],
        "applied_event_ids": [event["event_id"] for event in applied],
    }
    return {**state, "state_sha256": stated_or_plain_hash(state, text_at(bundle, "state", "state_sha256"))}


def check_state(bundle: Json, number: str) -> None:
    """Reject contradictions only. The merge is inferred, and a guess must not reject what Pith signed."""
    state, events = bundle["state"], bundle["events"]
    current = found if isinstance(found := state.get("current"), dict) else {}

    def agree(condition: bool, detail: str) -> None:
        require(condition, Reason.STATE_MISMATCH, detail)

    agree(number_or_none(state.get("pith_number", number)) == number, "the state is of another Pith Number")
    canonical = dig(current, "canonical_record")
    agree(
        canonical is None or is_same_json(canonical, bundle["canonical_record"]),
        "the state has another canonical record",
    )
    agree(
        is_same_json(state.get("event_count", len(events)), len(events)), "the state's `event_count` is wrong"
    )
    by_id = {text_at(event, "event_id"): event for event in events}
    agree(by_id.keys() >= set(state["applied_event_ids"]), "the state applies an event that is not there")

    for section in current.values():
        for entry in section if isinstance(section, list) else [section]:
            event_id = text_at(entry, "event_id")
            if event_id and event_id in by_id:
                event = by_id[event_id]
                shared = [name for name in _ENTRY_FIELDS if name in entry and name in event]
                agree(
                    is_same_json([entry[name] for name in shared], [event[name] for name in shared]),
                    "an entry of the state differs from its event",
                )


def _entry(event: Json) -> Json:
    return {name: event.get(name) for name in _ENTRY_FIELDS}
