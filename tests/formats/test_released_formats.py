"""Each archive here is a mirror and its state as a released version wrote them. Never regenerate one: add the next.

format-1 has simulated papers: one with a history, one withdrawn, one failing, one missing and one with an old-style id.
release-2 was written by the second release. It has a paper with a history, one of q-bio, one that was withdrawn and
restored, and one that is withdrawn and has a history. Beside it is a follower that was told to ignore the first.
In its ledgers, the path of the folder was replaced with /srv.
"""

import tarfile
from pathlib import Path

import pytest

from mirror_spider.simulator import Registry, Site
from tests.support.cli import Mirror
from tests.support.damage import documents, lose_ledger

REPLACED, WITHDRAWN = "4EMI3E2IHLQ66GEEMZZALJJTQN", "CQXP3PYMLIT54QSBUXDZTVYZTN"
HELD = {REPLACED, "YO3DLCY7OEFW65BHBHPY57JGEA", "XE5IE65JZ6PTM42B3DP36X753A"}


def unpack(name, folder):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(folder, filter="data")
    mirror = Mirror(folder)
    mirror.trust = [folder / "key.json"]
    return mirror


@pytest.fixture
def released(tmp_path):
    return unpack("format-1.tar.xz", tmp_path)


def test_format_1_opens_whole(released):
    status = released.run("status").json
    assert (status["held"], status["failing"], status["missing"], status["withdrawn"]) == (
        3,
        1,
        1,
        [WITHDRAWN],
    )
    assert released.run("audit").json["faults"] == []
    assert len(released.run("show", REPLACED).json["history"]) == 1
    assert released.run("restore", WITHDRAWN).json["restored"] == [WITHDRAWN]


@pytest.mark.parametrize("has_ledger", [True, False])
def test_format_1_can_be_extended_and_followed(released, has_ledger):
    before, registry = documents(released), Registry(papers=1, seed=2, month="2402")
    released.trust.append(registry.key.write_trust_file(released.home / "second-key.json"))
    if not has_ledger:
        lose_ledger(released)
    with Site(registry) as released.source:
        released.run("sync", registry.papers[0].number, "--limit", "1", "--hints", "none")
    assert before.items() <= documents(released).items()

    follower = Mirror(released.home / "follower")
    follower.trust = released.trust
    follower.run("follow", released.folder, "--hints", "none")
    assert follower.held() == HELD | {registry.papers[0].number}


def test_the_second_release_opens_whole(tmp_path):
    mirror = unpack("release-2.tar.xz", tmp_path)
    follower = Mirror(tmp_path / "follower")
    follower.trust = mirror.trust
    for each, held in ((mirror, 3), (follower, 2)):
        status = each.run("status").json
        assert (status["has_ledger"], status["held"], status["withdrawn"]) == (
            True,
            held,
            ["arxiv:2401.00003"],
        )
        assert each.run("audit").json["faults"] == []
    assert len(mirror.run("restore", "2401.00003").json["restored"]) == 1
    for paper in ("2401.00001", "2401.00003"):
        assert len(mirror.run("show", paper).json["history"]) == 1
    follower.run("follow", mirror.folder, "--hints", "none")
    assert follower.held() == mirror.held() and len(mirror.held()) == 4
