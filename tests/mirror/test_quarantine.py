import json
import os
import shutil

import pytest

from mirror_spider.mirror.quarantine import Quarantine
from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Kind
from mirror_spider.store.layout import key_for


def problem(name, size=1000):
    return Problem(f"http://host/{name}", "bad_signature", "wrong", b"x" * size)


def kept(folder):
    notes = list(folder.glob("*.json"))
    assert {note.stem for note in notes} == {body.stem for body in folder.glob("*.body")}
    return sorted(json.loads(note.read_text())["url"].rpartition("/")[2] for note in notes)


def used(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_the_oldest_make_room_also_in_the_next_run(tmp_path):
    first = Quarantine(tmp_path, capacity=3600)
    for name in "abcdd":
        first.keep(problem(name))
        assert used(tmp_path) <= 3600
    assert kept(tmp_path) == ["b", "c", "d"]

    for note in tmp_path.glob("*.json"):
        age = ord(json.loads(note.read_text())["url"][-1])
        for path in (note, note.with_suffix(".body")):
            os.utime(path, (age, age))
    Quarantine(tmp_path, capacity=3600).keep(problem("e", 2000))
    assert kept(tmp_path) == ["d", "e"]


def test_the_number_of_entries_is_capped(tmp_path):
    keeper = Quarantine(tmp_path, files=2)
    for name in "abc":
        keeper.keep(problem(name, 0))
    assert kept(tmp_path) == ["b", "c"]


def test_the_operator_may_delete_it_during_a_run(tmp_path):
    keeper = Quarantine(tmp_path / "quarantine")
    keeper.keep(problem("a"))
    shutil.rmtree(keeper.folder)
    keeper.keep(problem("b"))
    assert kept(keeper.folder) == ["b"]


@pytest.mark.parametrize("kind", Kind)
def test_a_withdrawal_takes_a_cut_copy_of_any_kind(tmp_path, kind):
    paper, number = "hep-th/9802116", "A" * 26
    withdrawal = Withdrawal(target=f"arxiv:{paper}", at="", by="", numbers=(number,), paper=paper)
    keeper = Quarantine(tmp_path)
    keeper.keep(problem("other"))
    keeper.keep(problem("pith/" + key_for(kind, paper if kind.is_named_by_paper else number)))
    keeper.purge(WithdrawalLog(withdrawals=(withdrawal,)))
    assert kept(tmp_path) == ["other"]
