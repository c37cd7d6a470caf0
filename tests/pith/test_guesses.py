"""A guess of ours must not reject what Pith signed, and must not excuse a wrong signature."""

import pytest

from mirror_spider import pith
from mirror_spider.simulator import Registry
from mirror_spider.simulator.signer import digest_without

REGISTRY = Registry(papers=1)
KEYS = pith.Keyring().with_keys(REGISTRY.key.public())


def verify(edit):
    return pith.verify(REGISTRY.bundle(REGISTRY.papers[0], edit=edit), KEYS, now=None)


@pytest.mark.parametrize("applied", [{"count": 2}, [{"id": "x"}], None])
def test_an_unknown_merge_may_list_its_events_in_any_way(applied):
    def edit(bundle):
        bundle["merge_version"], bundle["state"]["applied_event_ids"] = "merge-v2", applied
        bundle["state"]["state_sha256"] = digest_without(bundle["state"], "state_sha256")

    assert verify(edit).notes == ("the merge version is unknown, so the state was not recomputed",)


def test_a_wrong_inner_signature_rejects_even_if_it_names_no_algorithm():
    def edit(bundle):
        first, second = (event["signature"] for event in bundle["events"])
        first["signature_b64"] = second["signature_b64"]
        del first["algorithm"]

    with pytest.raises(pith.Rejected, match="bad_signature"):
        verify(edit)
