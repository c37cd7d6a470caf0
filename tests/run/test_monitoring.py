"""What a run tells those who are not watching: status, metrics, JSON logs, and silence."""

import json
import os
import socket
import stat
import time
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mirror_spider.errors import MirrorError
from mirror_spider.limits import DAY
from mirror_spider.run.metrics import Metrics
from mirror_spider.run.report import Report
from mirror_spider.simulator import Site, faults
from tests.support.cli import finish
from tests.support.crawls import let_time_pass, write_list
from tests.support.nginx import free_port

LAST_GOOD = "last_good_run_timestamp_seconds"


def write_metrics(path, report):
    metrics = Metrics(report, path)
    metrics.ended = True
    metrics.write()


def read_metrics(path):
    return parse(path.read_text())


def parse(text):
    values = {}
    for family in text_string_to_metric_families(text):
        assert family.type == "gauge"
        for sample in family.samples:
            assert sample.timestamp is None
            name = sample.name.removeprefix("mirror_spider_")
            if outcome := sample.labels.get("outcome"):
                name = outcome if name == "last_run_records" else f"{outcome} so far"
            values[name] = sample.value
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
        "1 paper that no source has",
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


def awaited(read, condition):
    deadline = time.monotonic() + 120
    while not condition(values := read()):
        assert time.monotonic() < deadline, values
        time.sleep(0.05)
    return values


@pytest.mark.slow
def test_a_run_gives_its_metrics_as_it_goes(mirror, origin, registry):
    first = registry.papers[0]
    path, port, gate = mirror.home / "mirror.prom", free_port(), faults.Gate()
    origin.fail(first.number, faults.forged())
    mirror.run("backfill", write_list(mirror, [first]), "--metrics-file", path, code=1)
    origin.heal()
    origin.fail(first.number, gate)  # A retry comes last.
    listed = write_list(mirror, registry.papers)
    process = mirror.start("backfill", listed, "--metrics-file", path, "--metrics-port", port)
    try:
        gate.wait(1)
        filed = awaited(lambda: read_metrics(path), lambda values: values.get("stored so far") == 7)
        served = awaited(
            lambda: parse(urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()),
            lambda values: values["records_held"] == 7,
        )
        with pytest.raises(OSError):  # it listens on 127.0.0.1 alone
            socket.create_connection(("127.0.0.2", port), timeout=1)
    finally:
        gate.release()
        finish(process)
    for live in (filed, served):
        assert (live["run_in_progress"], live["run_progress"], live["run_progress_goal"]) == (1, 7, 8)
        assert (live["last_run_exit_code"], live["failed"]) == (1, 1)
    ended = read_metrics(path)
    assert [name for name in ended if name.startswith("run_")] == ["run_in_progress"]
    assert (ended["run_in_progress"], ended["last_run_exit_code"], ended["records_held"]) == (0, 0, 8)


@pytest.mark.parametrize("address", ["taken", "http", "70000", "127.0.0.1:"])
def test_a_metrics_port_that_cannot_be_had_is_named_before_any_work(mirror, origin, registry, address):
    address = origin.port if address == "taken" else address
    result = mirror.run("sync", registry.papers[0].number, "--metrics-port", address, code=2)
    assert "--metrics-port" in result.err and not origin.log


def test_a_host_that_is_no_longer_asked_is_no_longer_down(mirror, origin, registry):
    path, number = mirror.home / "mirror.prom", registry.papers[0].number
    with Site(registry) as broken:
        broken.fail("", faults.hang_up())
        sources = ["--source", broken.url, "--source", origin.url]
        mirror.run("sync", number, *sources, "--only", "bundles", "--metrics-file", path, code=None)
    assert f'source="{broken.url}"}} 0.0' in path.read_text()
    mirror.run("sync", number, "--metrics-file", path)
    assert f'"{broken.url}"' not in path.read_text() and read_metrics(path)["source_up"] == 1


def test_a_run_that_confirmed_nothing_is_not_the_last_good_one(tmp_path):
    report = Report("sync", "ours")
    report.checked_nothing = True
    write_metrics(tmp_path / "mirror.prom", report)
    values = read_metrics(tmp_path / "mirror.prom")
    assert (values["last_run_exit_code"], values[LAST_GOOD]) == (0, 0)


def test_a_record_that_the_source_dropped_counts_as_gone(mirror, registry):
    path, papers = mirror.home / "mirror.prom", registry.papers[:3]
    mirror.run("sync", *(paper.number for paper in papers))
    registry.remove(papers[0])
    mirror.run("sync", "--refresh-after", "0s", "--metrics-file", path, code=None)
    values = read_metrics(path)
    assert (values["records_held"], values["records_gone"], values["records_lost"]) == (3, 1, 0)
