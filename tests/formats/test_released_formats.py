"""Each archive here is a mirror and its state as a released version wrote them. Never regenerate one: add the next.

format-1 has simulated papers: one with a history, one withdrawn, one failing, one missing and one with an old-style id.
"""

import tarfile
from pathlib import Path

import pytest

from mirror_spider.simulator import Registry, Site
from tests.support.cli import Mirror
from tests.support.damage import documents, lose_ledger

REPLACED, WITHDRAWN = "4EMI3E2IHLQ66GEEMZZALJJTQN", "CQXP3PYMLIT54QSBUXDZTVYZTN"
HELD = {REPLACED, "YO3DLCY7OEFW65BHBHPY57JGEA", "XE5IE65JZ6PTM42B3DP36X753A"}


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    mirror = Mirror(tmp_path)
    mirror.trust = [tmp_path / "key.json"]
    return mirror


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
