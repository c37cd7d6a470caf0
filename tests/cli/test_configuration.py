"""Flags, the environment and the TOML file."""

import os
import re
import sys

import pytest
import typer

from mirror_spider.cli.app import app
from mirror_spider.cli.options import config_from
from mirror_spider.config import OPTIONS, load_config
from mirror_spider.errors import UsageError
from tests.support.cli import COMMAND, Mirror, run
from tests.support.scrapy_project import crawl


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    """The user's own file, which is read without being named."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    (tmp_path / "settings/mirror-spider").mkdir(parents=True)
    return tmp_path / "settings/mirror-spider/mirror-spider.toml"


def test_the_defaults():
    config = load_config({}, None, OPTIONS)
    assert (config.to, config.rate, config.depth, config.tolerate, config.workers) == (
        "./mirror",
        4,
        0,
        1,
        None,
    )
    assert (config.timeout, config.refresh_after, config.max_time) == (30, 30 * 86400, None)


def test_flags_win_and_then_the_environment(file, monkeypatch):
    file.write_text('rate = 1\ndepth = 1\nmax-time = "2h"\nsource = ["http://file"]\nquiet = true\n')
    for name, value in {"RATE": "2", "DEPTH": "2", "SOURCE": "http://a, http://b", "QUIET": "0"}.items():
        monkeypatch.setenv(f"MIRROR_SPIDER_{name}", value)
    config = load_config({"rate": "0"}, None, OPTIONS)
    assert (config.rate, config.depth, config.max_time, config.quiet) == (0, 2, 7200, False)
    assert config.source == ("http://a", "http://b")


@pytest.mark.parametrize(
    ("flags", "variable", "applied"),
    [
        ([], "1", True),
        ([], "0", False),
        (["--no-apply-withdrawals"], "1", False),
        (["--apply-withdrawals"], "0", True),
    ],
)
def test_either_form_of_a_switch_wins_over_the_environment(monkeypatch, flags, variable, applied):
    monkeypatch.setenv("MIRROR_SPIDER_APPLY_WITHDRAWALS", variable)
    follow = typer.main.get_command(app).commands["follow"]
    assert config_from(follow.make_context("follow", ["upstream", *flags])).apply_withdrawals is applied


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_in_a_file_are_relative_to_it(tmp_path, monkeypatch, encoding):
    (tmp_path / "etc").mkdir()
    text = 'to = "störe"\r\nstate = "s3://bucket/state"\r\ntrust = ["a.json", "/b.json"]\r\n'
    (tmp_path / "etc/my.toml").write_bytes(text.encode(encoding))
    monkeypatch.setenv("MIRROR_SPIDER_CONFIG", "etc/my.toml")
    config = load_config({}, None, OPTIONS)
    assert (config.to, config.state, config.trust) == (
        "etc/störe",
        "s3://bucket/state",
        ("etc/a.json", "/b.json"),
    )


def test_a_list_in_a_file_may_be_an_identifier(tmp_path):
    (tmp_path / "2401.00002").touch()
    (tmp_path / "my.toml").write_text('list = ["2401.00001", "2401.00002", "later.txt"]')
    config = load_config({}, str(tmp_path / "my.toml"), OPTIONS)
    assert config.list == ("2401.00001", str(tmp_path / "2401.00002"), str(tmp_path / "later.txt"))


def test_a_keyword_in_a_file_is_no_path_in_any_letter_case(tmp_path):
    (tmp_path / "my.toml").write_text('feed_key = "None"\narxiv_metadata = "arXiv"\nto = "arxiv"')
    config = load_config({}, str(tmp_path / "my.toml"), OPTIONS)
    assert (config.feed_key, config.arxiv_metadata) == ("None", "arXiv")
    assert config.to == str(tmp_path / "arxiv"), "it is a keyword only for another option"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rat = 1", "`rat` in FILE is not an option. Did you mean `rate`?"),
        ("[sync]\nrate = 1", "`sync` in FILE is not an option"),
        ("as_json = true", "not an option"),
        ("timeout = 30", "a number and a unit"),
        ("rate = nan", "`rate`"),
        ("depth = -1", "`depth`"),
        ("to = []", "`to`"),
        ('hints = "some"', "'all', 'failover' or 'none'"),
        ('source = "ftp://user:secret@host"', "only http and https"),
        ('allow-host = "http://host"', "HOST:PORT"),
        ("to = mirror", "line 1"),
    ],
)
def test_a_mistake_in_the_file_is_named_even_if_the_command_has_no_use_for_it(file, text, message):
    file.write_text(text)
    with pytest.raises(UsageError, match=re.escape(message.replace("FILE", str(file)))) as error:
        load_config({}, None, ["trust"])
    assert "secret" not in str(error.value)


def test_an_unknown_variable_and_a_missing_file_are_errors(monkeypatch):
    with pytest.raises(UsageError, match="Cannot read absent"):
        load_config({}, "absent.toml", OPTIONS)
    monkeypatch.setenv("MIRROR_SPIDER_RAT", "1")
    with pytest.raises(UsageError, match="MIRROR_SPIDER_RAT is not an option"):
        load_config({}, None, OPTIONS)


def test_a_run_takes_options_from_all_three(file, registry, origin, tmp_path):
    registry.key.write_trust_file(file.with_name("key.json"))
    file.write_text(f'source = "{origin.url}"\ntrust = "key.json"\nto = "file"\nrate = 0\nonly = "all"\n')
    env = {"MIRROR_SPIDER_TO": "environment", "MIRROR_SPIDER_ONLY": "bundles", "MIRROR_SPIDER_JSON": "1"}
    result = run("sync", registry.papers[0].number, "--to", "flag", "--source", origin.url, env=env)
    assert result.counts == {"stored": 1}
    assert {path.name for path in tmp_path.iterdir()} == {"flag", "settings"}
    assert not file.with_name("file").exists()
    assert not (tmp_path / "flag/paper").exists()
    assert run("status", env=env, code=2).json["exit_code"] == 2


def test_a_received_folder_cannot_make_its_own_key_trusted(file, registry, tmp_path):
    registry.key.write_trust_file(tmp_path / "key.json")
    (tmp_path / "bundle.json").write_bytes(registry.bundle(registry.papers[0]))
    (tmp_path / "mirror-spider.toml").write_text('trust = ["key.json"]')
    assert "--config mirror-spider.toml" in run("verify", "bundle.json", code=2).err
    file.write_text("rate = 1")
    assert run("verify", "bundle.json", "--json", code=2).json["exit_code"] == 2
    assert "untrusted_key" in run("verify", "bundle.json", "--config", os.devnull, code=1).out
    run("verify", "bundle.json", "--config", "mirror-spider.toml")
    run("verify", "bundle.json", env={"MIRROR_SPIDER_CONFIG": "mirror-spider.toml"})


def test_the_users_own_file_is_read_from_its_folder_but_never_by_a_relative_path(file, monkeypatch):
    file.write_text("rate = 1")
    monkeypatch.chdir(file.parent)
    assert load_config({}, None, OPTIONS).rate == 1
    monkeypatch.chdir(file.parent.parent)
    monkeypatch.setenv("HOME", "absent")
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    assert load_config({}, None, OPTIONS).rate == 4


@pytest.mark.parametrize("program", [[COMMAND], [sys.executable, "-m", "mirror_spider"]])
def test_no_module_is_imported_from_the_working_folder(mirror, registry, monkeypatch, program):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    for name in ("typer", "pickle", "multiprocessing", "orjson"):
        (mirror.home / f"{name}.py").write_text("open('imported', 'w'); raise SystemExit(9)")
    arguments = mirror.arguments("sync", registry.papers[0].number, "--workers", "2")
    assert run(*program[1:], *arguments, program=program[0], installed=True).counts == {"stored": 1}
    assert not (mirror.home / "imported").exists()


def test_under_scrapy_too_a_file_in_the_working_folder_must_be_named(mirror, registry):
    seed = registry.papers[0].number
    (mirror.home / "mirror-spider.toml").write_text('only = "bundles"')
    assert "only if you name it" in crawl(mirror, "sync", seeds=seed, code=2).err
    assert crawl(mirror, "sync", seeds=seed, config="mirror-spider.toml").counts == {"stored": 1}
    assert not (mirror.folder / "paper").exists()


def test_under_scrapy_no_turns_off_a_switch_that_is_on(mirror, registry, tmp_path, monkeypatch):
    paper, follower = registry.papers[0], Mirror(tmp_path / "follower", registry)
    mirror.run("sync", paper.number)
    follower.run("follow", mirror.folder)
    mirror.run("withdraw", paper.number)
    monkeypatch.setenv("MIRROR_SPIDER_APPLY_WITHDRAWALS", "1")
    crawl(follower, "follow", upstream=mirror.folder, apply_withdrawals="no")
    assert follower.held() == {paper.number}
