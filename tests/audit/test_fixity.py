"""`audit --fixity` finds what `audit` finds, but does not verify again what the ledger has as verified."""

from unittest.mock import Mock

import pytest

from mirror_spider.audit.audit import audit
from mirror_spider.pith import Key, Kind
from mirror_spider.simulator import SigningKey, forge
from mirror_spider.store.layout import history_prefix
from tests.support.damage import faults_in, key_of, lose_ledger, numbers, packs_of


@pytest.mark.parametrize("layout", ["full", "well-known"])
def test_fixity_names_the_same_faults_as_a_whole_audit(mirror, registry, layout):
    forged, gone, rolled_back, replaced, withdrawn, cut, copied, stray = registry.papers
    mirror.run("sync", *numbers(registry.papers[:-1]), "--layout", layout)
    old = mirror.bundle(rolled_back)
    registry.update(rolled_back)
    registry.update(replaced)
    mirror.run("sync", rolled_back.number, replaced.number)
    body = mirror.bundle(withdrawn)
    mirror.run("withdraw", withdrawn.arxiv)

    store = mirror.store
    (history,) = mirror.keys(history_prefix(replaced.number))
    pack = packs_of(mirror)[0]
    store.put(key_of(forged), forge(mirror.bundle(forged)))
    store.delete_many([key_of(gone)])
    store.put(key_of(rolled_back), old)
    store.put(history, b"<html>")
    store.put(key_of(withdrawn), body)
    store.put(key_of(cut, Kind.CITATION_RECORD), b"{")
    store.put(key_of(stray), registry.bundle(stray))
    store.put(pack, store.read(pack)[:-1])
    store.put(f"pith/{copied.number}/state.json", b"{}")
    expected = {
        key_of(forged): "bad_signature",
        key_of(gone): "missing",
        key_of(rolled_back): "rolled_back",
        history: "not_json",
        key_of(withdrawn): "withdrawn",
        key_of(cut, Kind.CITATION_RECORD): "not_json",
        key_of(stray): "not_in_ledger",
        pack: "damaged_pack",
        f"pith/{copied.number}/state.json": "copy_differs" if layout == "full" else "unknown_object",
    }
    fixity = mirror.run("audit", "--fixity", code=1)
    assert expected.items() <= faults_in(fixity).items()
    whole = mirror.run("audit", code=1)
    assert (fixity.json["faults"], fixity.json["objects"]) == (whole.json["faults"], whole.json["objects"])
    assert (fixity.json["fixity"], whole.json["fixity"]) == (True, False)


def test_fixity_checks_signatures_only_where_the_ledger_cannot_stand_in(mirror, registry, monkeypatch):
    paper = registry.papers[0]
    mirror.run("sync", paper.number, "--only", "bundles")
    signed = Mock(wraps=Key.signed)
    monkeypatch.setattr(Key, "signed", lambda *arguments: signed(*arguments))

    def signatures_checked(**options):
        signed.reset_mock()
        assert mirror.context("audit", **options).carry_out(audit).exit_code == 0
        return signed.call_count

    assert signatures_checked(fixity=True) == 0
    assert signatures_checked() == 4
    lose_ledger(mirror)
    assert signatures_checked(fixity=True) == 4


def test_fixity_trusts_no_key_that_is_revoked_forgotten_or_replaced(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number, "--only", "bundles", "--layout", "well-known")
    (trust_file,) = mirror.trust

    registry.key.write_trust_file(trust_file, revoked=True)
    assert faults_in(mirror.run("audit", "--fixity", code=1)) == {key_of(paper): "revoked_key"}

    SigningKey(registry.key.key_id).write_trust_file(trust_file)
    assert faults_in(mirror.run("audit", "--fixity", code=1)) == {key_of(paper): "bad_signature"}
    mirror.run("sync", "--offline", code=None)  # The ledger now knows the other key under this id too.
    assert faults_in(mirror.run("audit", "--fixity", code=1)) == {key_of(paper): "bad_signature"}

    mirror.trust = []
    assert faults_in(mirror.run("audit", "--fixity", code=1)) == {key_of(paper): "untrusted_key"}
