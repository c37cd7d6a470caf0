"""A signed head: what it protects, how the key is changed, and that it is never dropped by accident."""

import json
import shutil

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from mirror_spider.errors import UsageError
from mirror_spider.feed.signing import is_signed_by, load_feed_key, load_upstream_key
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults
from mirror_spider.simulator.exchange import Exchange
from mirror_spider.store.layout import FEED_HEAD, key_for
from tests.support.damage import packs_of
from tests.support.feeds import documents, feed_contents


def write_public(path, key):
    path.write_bytes(key.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo))
    return path


class KeyPair:
    def __init__(self, path, key=None, encryption=None):
        self.key, self.private = key or ed25519.Ed25519PrivateKey.generate(), path
        encryption = encryption or pem.NoEncryption()
        path.write_bytes(self.key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, encryption))
        self.public = write_public(path.with_suffix(".pub"), self.key.public_key())


@pytest.fixture
def pair(tmp_path, upstream):
    pair = KeyPair(tmp_path / "feed.pem")
    upstream.key = pair.key
    return pair


def test_the_signature_covers_every_field_but_not_the_spelling(upstream, pair):
    upstream.publish(documents(range(2)))
    keys, head = [load_upstream_key(str(pair.public))], json.loads(upstream.store.read(FEED_HEAD))
    assert is_signed_by(json.dumps(head, indent=2, sort_keys=True).encode(), keys)

    changed = [{name: value for name, value in head.items() if name != left_out} for left_out in head]
    changed += [head | {"new": 1}, head | {"packs": [head["packs"][0] | {"new": 1}]}]
    changed += [head | {"signature": signature} for signature in (7, "", "é")]
    bodies = [json.dumps(other).encode() for other in changed]
    bodies += [b'{"serial": 9, ' + json.dumps(head).encode()[1:], b"[]", b"<html>"]
    assert not any(is_signed_by(body, keys) for body in bodies)


def test_key_files_that_cannot_be_used(tmp_path, pair):
    other = KeyPair(tmp_path / "ec.pem", ec.generate_private_key(ec.SECP256R1()))
    locked = KeyPair(tmp_path / "locked.pem", encryption=pem.BestAvailableEncryption(b"secret"))
    weak = write_public(tmp_path / "weak.pub", ed25519.Ed25519PublicKey.from_public_bytes(bytes(32)))
    for file in (pair.public, other.private, locked.private, tmp_path / "absent"):
        with pytest.raises(UsageError, match=file.name):
            load_feed_key(str(file))
    (two := tmp_path / "two.pub").write_bytes(pair.public.read_bytes() * 2)
    for file in (pair.private, other.public, weak, two, tmp_path):
        with pytest.raises(UsageError, match=file.name):
            load_upstream_key(str(file))


def test_a_bad_key_file_creates_nothing(upstream, follower, pair):
    upstream.publish()
    for option, file in (("--feed-key", pair.public), ("--upstream-key", pair.private)):
        assert option in follower.run("follow", upstream.store.address, option, file, code=2).err
    assert not follower.folder.exists()


def test_only_a_signed_head_is_followed_and_the_key_can_change(
    tmp_path, upstream, served, follower, registry, pair
):
    new = KeyPair(tmp_path / "new.pem")
    upstream.offer(registry.papers[:3])
    assert follower.run("follow", served.url, "--upstream-key", pair.public).counts == {"stored": 3}

    upstream.key = new.key
    upstream.offer(registry.papers[3:])
    result = follower.run("follow", served.url, "--upstream-key", pair.public, code=5)
    assert result.json["alarms"][0]["reason"] == "unsigned_feed" and len(follower.held()) == 3
    both = ("--upstream-key", pair.public, "--upstream-key", new.public)
    assert follower.run("follow", served.url, *both).counts == {"stored": 5}


def test_a_head_of_an_earlier_session_cannot_be_replayed(upstream, served, follower, registry, pair):
    old = upstream.offer(registry.papers[:2])
    upstream.store.delete_many([FEED_HEAD])
    upstream.publish()
    follower.run("follow", served.url, "--upstream-key", pair.public)
    own_head = follower.store.read(FEED_HEAD)

    served.fail(FEED_HEAD, faults.body(old.encode()))
    result = follower.run("follow", served.url, "--upstream-key", pair.public, "--from-start")
    assert result.counts == {} and "older than one seen before" in result.json["notes"][0]
    assert follower.store.read(FEED_HEAD) == own_head, "it is no good run"


def test_breaking_a_pack_is_no_way_round_the_signature(upstream, served, follower, registry, pair):
    victim = registry.papers[0]
    upstream.offer(registry.papers[:3])
    key = key_for(Kind.RECORD, victim.number)
    record = json.loads(upstream.store.read(key))
    record["paper"]["abstract_excerpt"] = "Edited on the way."
    served.fail(upstream.packs(Kind.RECORD)[0].path, faults.status(404))
    served.fail(key, faults.body(json.dumps(record).encode()))
    arguments = ("follow", served.url, "--upstream-key", pair.public, "--hints", "none")
    assert "digest_mismatch" in follower.run(*arguments, code=1).reasons
    assert follower.store.read(key) is None and len(feed_contents(follower.store)) == 8

    served.heal()
    follower.run(*arguments)
    assert feed_contents(follower.store) == feed_contents(upstream.store)


def test_a_signed_feed_stays_signed_until_told_otherwise(tmp_path, mirror, registry, pair):
    first, second = (paper.number for paper in registry.papers[:2])
    mirror.run("sync", first, "--feed-key", pair.private)
    signed = mirror.store.read(FEED_HEAD)
    assert is_signed_by(signed, [load_upstream_key(str(pair.public))])

    def is_refused(*command):
        before = list(mirror.store.scan())
        return "--feed-key" in mirror.run(*command, code=2).err and list(mirror.store.scan()) == before

    mirror.store.put(FEED_HEAD, b"{")
    assert is_refused("withdraw", first)
    mirror.store.put(FEED_HEAD, signed)
    shutil.rmtree(mirror.state)
    assert is_refused("sync", second)

    mirror.run("sync", second, "--feed-key", "none")
    assert "signature" not in json.loads(mirror.store.read(FEED_HEAD))
    mirror.run("withdraw", first)


@pytest.mark.parametrize(
    "accident", ["deleted", "restored from before the key", "written by the first release"]
)
def test_the_ledger_knows_that_a_feed_was_signed(upstream, accident):
    unsigned = upstream.publish()
    upstream.key = ed25519.Ed25519PrivateKey.generate()
    upstream.publish()
    if accident == "deleted":
        upstream.store.delete_many([FEED_HEAD])
    elif accident == "restored from before the key":
        upstream.store.put(FEED_HEAD, unsigned.encode())
    else:
        upstream.edit_head(signature=None, records_liftings=False, time="2099-01-01T00:00:00Z")
    upstream.key = None
    with pytest.raises(UsageError, match="signed"):
        upstream.writer()


def test_a_cached_head_does_not_reject_a_document_that_comes_singly(
    upstream, served, follower, registry, pair
):
    upstream.offer(registry.papers[:1])
    arguments = ("follow", served.url, "--upstream-key", pair.public, "--hints", "none")
    follower.run(*arguments)
    old_head = upstream.store.read(FEED_HEAD)
    upstream.offer(registry.papers[1:3])
    served.fail(upstream.packs(Kind.RECORD)[-1].path, faults.status(404))

    def cache(exchange):
        is_fresh = "no-cache" in exchange.request.headers.get("Cache-Control", "")
        exchange.serve() if is_fresh else faults.body(old_head)(exchange)

    served.fail(FEED_HEAD, Exchange.serve, times=1)
    served.fail(FEED_HEAD, cache)
    follower.run(*arguments)
    assert feed_contents(follower.store) == feed_contents(upstream.store)


def test_a_lost_bundle_is_fetched_again_while_the_head_is_an_old_one(
    upstream, served, follower, registry, pair
):
    paper, arguments = (
        registry.papers[0],
        ("follow", served.url, "--upstream-key", pair.public, "--hints", "none"),
    )
    upstream.offer([paper])
    old_head = upstream.store.read(FEED_HEAD)
    upstream.offer(registry.papers[1:2])
    follower.run(*arguments)
    follower.store.delete_many(
        [*packs_of(follower), *(key for key in follower.keys("") if paper.number in key)]
    )
    served.fail(FEED_HEAD, faults.body(old_head))
    follower.run(*arguments)
    assert paper.number in follower.held()


def test_a_copy_that_the_upstream_publishes_during_the_run_is_vouched_for(mirror, follower, registry, pair):
    paper, signing = registry.papers[0], ("--feed-key", pair.private)
    key = key_for(Kind.CITATION_RECORD, paper.arxiv)
    mirror.run("sync", paper.number, *signing)

    def then_publish(exchange):
        reply = exchange.answer()
        registry.update(paper, bundle=False, citation_record=True)
        mirror.run("sync", paper.number, *signing)
        exchange.send(reply)

    with Site.static(mirror.folder) as site:
        arguments = ("follow", site.url, "--upstream-key", pair.public, "--hints", "none")
        follower.run(*arguments)
        follower.store.delete_many([*packs_of(follower), key])
        site.fail(FEED_HEAD, then_publish, times=1)
        follower.run(*arguments)
    assert follower.store.read(key) == mirror.store.read(key)


@pytest.mark.parametrize("status", [403, 404])
def test_a_missing_index_vouches_for_nothing_and_fails_nothing(
    upstream, served, follower, registry, pair, status
):
    upstream.offer(registry.papers[:1])
    upstream.offer(registry.papers[1:2])
    first, second = upstream.packs(Kind.RECORD)
    served.fail(first.path, faults.status(status))
    served.fail(second.index.path, faults.status(status))
    follower.run("follow", served.url, "--upstream-key", pair.public, "--hints", "none")
    assert feed_contents(follower.store) == feed_contents(upstream.store)


def test_an_old_head_gets_no_good_document_rejected(upstream, served, follower, registry, pair):
    arguments = ("follow", served.url, "--upstream-key", pair.public, "--hints", "none")
    upstream.offer(registry.papers[:1])
    old_head = faults.body(upstream.store.read(FEED_HEAD))
    for paper in registry.papers[1:3]:
        upstream.offer([paper])
        served.fail(upstream.packs(Kind.RECORD)[-1].path, faults.status(404))
    waiting = key_for(Kind.RECORD, registry.papers[2].number)
    served.fail(waiting, faults.status(404), times=1)
    served.fail(FEED_HEAD, Exchange.serve, times=1)
    served.fail(FEED_HEAD, old_head)

    assert "digest_mismatch" not in follower.run(*arguments, code=1).reasons
    assert registry.papers[1].number in follower.held(Kind.RECORD)
    assert follower.run(*arguments).reasons == []
    served.heal()
    follower.run(*arguments)
    assert follower.store.read(waiting)
