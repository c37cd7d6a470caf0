import time
from dataclasses import replace

import pytest

from mirror_spider.limits import LIMITS
from mirror_spider.outage import Down, OutagePolicy

QUICK = replace(LIMITS, first_outage_pause=0.001, longest_outage_pause=0.004)


def still_down():
    raise Down("still down")


def never():
    pytest.fail("it was asked")


def test_it_asks_until_there_is_an_answer_and_not_before_the_server_allows():
    notes, ticks, asked = [], [], []
    not_before = time.time() + 0.05

    def ask():
        asked.append(time.time())
        return "answer" if len(asked) == 3 else still_down()

    policy = OutagePolicy(
        60, lambda: False, notes.append, lambda: ticks.append(1), QUICK, lambda _: not_before
    )
    assert policy.wait_out("a", Down("HTTP 503."), ask) == "answer"
    assert asked[0] >= not_before and ticks
    assert notes[0] == "a has stopped working (HTTP 503). Waiting for up to 60 s."
    assert notes[1].startswith("a is back after")


def test_each_name_is_given_up_once():
    policy = OutagePolicy(0.2, lambda: False, print, limits=QUICK)
    with pytest.raises(Down):
        policy.wait_out("a", Down("down"), still_down)
    with pytest.raises(Down, match="again"):
        policy.wait_out("a", Down("again"), never)
    assert policy.is_worth_waiting_for("b")


def test_a_retry_after_past_the_deadline_or_a_stop_ends_the_wait():
    notes = []
    policy = OutagePolicy(
        3600, lambda: bool(notes), notes.append, not_before={"a": time.time() + 7200, "b": 0}.get
    )
    with pytest.raises(Down):
        policy.wait_out("a", Down("down"), never)
    assert notes == []
    with pytest.raises(Down):
        policy.wait_out("b", Down("down"), never)
