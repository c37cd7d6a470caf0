"""Flags, the environment and the TOML file."""

import re
from pathlib import Path

import pytest
import typer

from mirror_spider.cli.app import app
from mirror_spider.cli.options import config_from
from mirror_spider.config import OPTIONS, load_config
from mirror_spider.errors import UsageError
from tests.support.cli import run

MANUAL = Path(__file__).parents[2] / "docs/command-line.md"


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "mirror-spider.toml"


def test_the_defaults():
    config = load_config({}, None, OPTIONS)
    assert (config.to, config.rate, config.depth, config.tolerate, config.workers) == ("./mirror", 4, 0, 1, 1)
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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rat = 1", "`rat` in mirror-spider.toml is not an option. Did you mean `rate`?"),
        ("[sync]\nrate = 1", "`sync` in mirror-spider.toml is not an option"),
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
    with pytest.raises(UsageError, match=re.escape(message)) as error:
        load_config({}, None, ["trust"])
    assert "secret" not in str(error.value)


def test_an_unknown_variable_and_a_missing_file_are_errors(monkeypatch):
    with pytest.raises(UsageError, match="Cannot read absent"):
        load_config({}, "absent.toml", OPTIONS)
    monkeypatch.setenv("MIRROR_SPIDER_RAT", "1")
    with pytest.raises(UsageError, match="MIRROR_SPIDER_RAT is not an option"):
        load_config({}, None, OPTIONS)


def test_a_run_takes_options_from_all_three(file, registry, origin, tmp_path):
    registry.key.write_trust_file(tmp_path / "key.json")
    file.write_text(f'source = "{origin.url}"\ntrust = "key.json"\nto = "file"\nrate = 0\nonly = "all"\n')
    env = {"MIRROR_SPIDER_TO": "environment", "MIRROR_SPIDER_ONLY": "bundles", "MIRROR_SPIDER_JSON": "1"}
    result = run("sync", registry.papers[0].number, "--to", "flag", "--source", origin.url, env=env)
    assert result.counts == {"stored": 1}
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["flag"]
    assert not (tmp_path / "flag/paper").exists()
    assert run("status", env=env, code=2).json["exit_code"] == 2


def test_the_manual_has_every_command_and_option_with_its_default():
    manual = MANUAL.read_text()
    rows = [line for line in manual.splitlines() if line.startswith("| `-")]
    flags = set()
    for name, command in typer.main.get_command(app).commands.items():
        assert f"| `{name}" in manual
        flags |= {flag for option in command.params for flag in option.opts if flag.startswith("-")}
    documented = {flag: row for row in rows for flag in re.findall(r"`(-[\w-]+)", row.split(" | ")[0])}
    assert documented.keys() == flags
    for name, field in OPTIONS.items():
        row = documented["--" + name.replace("_", "-")]
        assert field.default is True or not field.default or f"`{field.default}`" in row.split(" | ")[-1], row
