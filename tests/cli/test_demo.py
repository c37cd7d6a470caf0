import re
import shlex

import pytest

from mirror_spider.cli.demo import run_demo
from mirror_spider.errors import UsageError
from mirror_spider.simulator.forgery import FORGED_TITLE
from tests.support.cli import run


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(folder, to="demo-mirror"):
    before = files_in(folder)
    with pytest.raises(UsageError):
        run_demo(to, lambda arguments: pytest.fail("the demo began"), print)
    assert files_in(folder) == before


def test_the_demo_runs_twice_and_keeps_to_its_own_files(tmp_path, registry, monkeypatch):
    (tmp_path / "mirror-spider.toml").write_text('to = "from-file"\nonly = "nonsense"\n')
    for _ in range(2):
        out = run("demo", cwd=tmp_path, env={"MIRROR_SPIDER_TO": "from-environment"}).out
        assert "SIMULATED" in out and "bad_signature" in out and "1 updated" in out
    names = {path.name for path in tmp_path.iterdir()} - {"mirror-spider.toml"}
    assert names == {"demo-mirror", "demo-mirror-secondary", "demo-mirror-files"}
    assert not any(FORGED_TITLE.encode() in raw for raw in files_in(tmp_path / "demo-mirror").values())

    assert re.search(r"Found [1-9]\d* papers? by the Pith Numbers computed", out)
    commands = [
        shlex.split(line)[1:] for line in out.partition("Try next")[2].splitlines() if "--config" in line
    ]
    said = {words[0]: run(*words, cwd=tmp_path).out for words in commands if words[0] != "serve"}
    assert "ok      bundle's signature" in said["show"]
    assert all("2401.000" in said[command] for command in ("list", "search", "changes"))
    assert "untrusted_key" in run("verify", tmp_path / "demo-mirror", code=1).out

    monkeypatch.chdir(tmp_path)
    paper = registry.papers[0]
    for name, content in {
        "demo-mirror/notes.txt": b"mine",
        "demo-mirror-files/notes.txt": b"mine",
        f"demo-mirror-secondary/pith/{paper.number}.json": registry.record(paper),
    }.items():
        (tmp_path / name).write_bytes(content)
        assert_refused(tmp_path)
        (tmp_path / name).unlink()

    # The earlier demo's marker is no leave to delete what took its mirror's place.
    (tmp_path / "demo-mirror").rename(tmp_path / "moved")
    (tmp_path / "demo-mirror").mkdir()
    (tmp_path / "demo-mirror/index.html").write_text("mine")
    assert_refused(tmp_path)


@pytest.mark.parametrize(
    "to", ["mirror", "./mirror/", "mirror/demo", ".", "..", "", "s3://b/p", "mine", "mine/a"]
)
def test_it_refuses_the_real_mirror_and_a_users_files(tmp_path, monkeypatch, to):
    (tmp_path / "work/mine").mkdir(parents=True)
    (tmp_path / "work/mine/a").write_text("mine")
    monkeypatch.chdir(tmp_path / "work")
    assert_refused(tmp_path, to)
