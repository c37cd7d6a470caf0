"""What a run tells those who are not watching: status, metrics, JSON logs, and silence."""

import json
import os
import stat

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mirror_spider.errors import MirrorError
from mirror_spider.limits import DAY
from mirror_spider.run.metrics import write_metrics
from mirror_spider.run.report import Report
from mirror_spider.simulator import faults
from tests.support.crawls import let_time_pass, write_list

LAST_GOOD = "last_good_run_timestamp_seconds"


def read_metrics(path):
    values = {}
    for family in text_string_to_metric_families(path.read_text()):
        assert family.type == "gauge"
        for sample in family.samples:
            assert sample.timestamp is None
            values[sample.labels.get("outcome") or sample.name.removeprefix("mirror_spider_")] = sample.value
    return values


def test_good_and_failed_runs_show_in_metrics_logs_and_status(mirror, origin, registry):
    metrics = mirror.home / "textfiles/mirror.prom"
    listed = write_list(mirror, [*registry.papers[:3], "2401.00099"])
    result = mirror.run("sync", "--list", listed, "-q", "--metrics-file", metrics, text=True, umask=0o077)
    assert (result.out, result.err) == ("", "")
    good = read_metrics(metrics)
    assert (good["last_run_exit_code"], good["stored"], good["records_held"], good["source_up"]) == (
        0,
        3,
        3,
        1,
    )
    assert good["last_run_requests"] == len(origin.log)
    assert stat.S_IMODE(metrics.stat().st_mode) == 0o644 and os.listdir(metrics.parent) == [metrics.name]
    mirror.run("status", "--max-age", "2d")

    let_time_pass(mirror, 3 * DAY)
    bad = registry.papers[3]
    origin.fail(bad.number, faults.forged())
    result = mirror.run("sync", bad.number, "--metrics-file", metrics, "--log-format", "json", code=1)
    lines = [json.loads(line) for line in result.err.splitlines()]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    (reason,) = {line["reason"] for line in lines if bad.number in line.get("url", "")}
    assert [line["run"]["exit_code"] for line in lines if "run" in line] == [1]
    failed = read_metrics(metrics)
    assert (failed["last_run_exit_code"], failed["records_failing"]) == (1, 1)
    assert failed[LAST_GOOD] == good[LAST_GOOD] > 0

    result = mirror.run("status", "--max-age", "2d", text=True, code=1)
    for part in (
        "3 records",
        "1 missing",
        f"1 {reason}",
        bad.number,
        f"{origin.url}: ok",
        "exit 0",
        "exit 1",
    ):
        assert part in result.out
    assert "last good run" in result.err


def test_a_run_that_cannot_start_still_writes_metrics_and_speaks_up(mirror):
    metrics = mirror.home / "mirror.prom"
    assert "no mirror" in mirror.run("sync", "-q", "--metrics-file", metrics, text=True, code=2).err
    values = read_metrics(metrics)
    assert (values["last_run_exit_code"], values[LAST_GOOD]) == (2, 0)


@pytest.mark.parametrize(("command", "store"), [("audit", "ours"), ("sync", "theirs")])
def test_the_good_run_of_another_command_or_mirror_is_not_inherited(tmp_path, command, store):
    write_metrics(tmp_path / "shared.prom", Report(command, store))
    failed = Report("sync", "ours")
    failed.error = MirrorError("The store is down.")
    write_metrics(tmp_path / "shared.prom", failed)
    assert read_metrics(tmp_path / "shared.prom")[LAST_GOOD] == 0


def test_metrics_never_replace_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        write_metrics(tmp_path / "pipe", Report("sync", "ours"))
    assert (tmp_path / "pipe").is_fifo()
