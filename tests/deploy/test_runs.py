"""The real command, set up as the files in deploy/ set it up."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
from prometheus_client.parser import text_string_to_metric_families

from mirror_spider.pith import Kind
from mirror_spider.run.metrics import Metrics, Step
from mirror_spider.run.report import Report
from mirror_spider.simulator import Registry, Site
from mirror_spider.store import layout
from tests.deploy.test_command_lines import command_lines
from tests.support.nginx import running_nginx
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, Bucket

ROOT = Path(__file__).parents[2]


@pytest.fixture
def registry():
    return Registry(papers=5)


@pytest.fixture
def run(registry, tmp_path):
    trust = registry.key.write_trust_file(tmp_path / "trust.json")

    def run(*arguments, **environment):
        command = [Path(sys.executable).with_name("mirror-spider"), *arguments, "--trust", trust]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.fixture
def sync(registry):
    """The arguments that fetch every paper."""
    with Site(registry) as site:
        yield ["sync", *(paper.number for paper in registry.papers), "--source", site.url, "--rate", "0"]


def documents(mirror):
    keys = (path.relative_to(mirror).as_posix() for path in mirror.rglob("*.json"))
    kinds = (Kind.BUNDLE, Kind.RECORD, Kind.CITATION_RECORD)
    return {key: (mirror / key).read_bytes() for key in keys if layout.classify(key)[0] in kinds}


@pytest.mark.slow
def test_the_crontab_keeps_what_the_manuals_init_has_configured(run, registry, tmp_path):
    def moved(line):
        return [re.sub(r"^/(etc|var/lib)/mirror-spider", str(tmp_path), word) for word in line]

    (init,) = (line for line in command_lines(ROOT / "docs/deployment.md") if line[0] == "init")
    sync, _, audit, status = command_lines(ROOT / "deploy/crontab")
    (config,) = moved(re.findall(r"MIRROR_SPIDER_CONFIG=(.+)", (ROOT / "deploy/crontab").read_text()))
    (tmp_path / "metrics").mkdir()

    with Site(registry) as site:
        run(*moved(init), "--source", site.url, "--arxiv-metadata", site.oai_url, "--rate", "0")
        for _night in range(2):
            paper = registry.add(category="cs.AI")
            run(*moved(sync), MIRROR_SPIDER_CONFIG=config)
            assert (tmp_path / "mirror" / layout.key_for(Kind.BUNDLE, paper.number)).exists()
        run(*moved(audit), MIRROR_SPIDER_CONFIG=config)
        run(*moved(status), MIRROR_SPIDER_CONFIG=config)


@pytest.mark.usefixtures("needs_nginx")
@pytest.mark.slow
def test_follow_through_nginx(run, sync, registry, tmp_path):
    primary, secondary = tmp_path / "primary", tmp_path / "secondary"
    run(*sync, "--to", primary)
    with running_nginx(primary, tmp_path / "nginx") as url:
        follow = ["follow", url, "--to", secondary, "--rate", "0"]
        run(*follow)
        first = documents(secondary)
        assert first == documents(primary) and len(first) == 3 * len(registry.papers)

        registry.update(registry.papers[0])
        run(*sync, "--to", primary)
        run(*follow)
        assert documents(secondary) == documents(primary) != first

    log = (tmp_path / "nginx/access.log").read_text()
    assert ".pack.zst" in log and "bundle.json" not in log


@pytest.mark.slow
def test_the_iam_policy_is_enough(run, sync, registry, minio_server):
    mirror, state = Bucket(minio_server), Bucket(minio_server)
    policy = (ROOT / "deploy/s3/iam-policy.json").read_text()
    policy = policy.replace("example-mirror", mirror.name).replace("example-state", state.name)
    # MinIO gives out credentials that have only the rights of this policy.
    sts = boto3.Session(ACCESS_KEY, SECRET_KEY).client("sts", endpoint_url=minio_server)
    keys = sts.assume_role(
        RoleArn="arn:aws:iam::000000000000:role/mirror",
        RoleSessionName="mirror",
        Policy=json.dumps(json.loads(policy)),
    )["Credentials"]
    environment = {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
        "AWS_SESSION_TOKEN": keys["SessionToken"],
        "MIRROR_SPIDER_ENDPOINT_URL": minio_server,
        "MIRROR_SPIDER_TO": f"s3://{mirror.name}",
        "MIRROR_SPIDER_STATE": f"s3://{state.name}/mirror-spider",
    }

    run(*sync, **environment)
    run("withdraw", registry.papers[0].number, **environment)
    run("audit", **environment)

    stored = {entry["Key"] for entry in mirror.client.list_objects_v2(Bucket=mirror.name)["Contents"]}
    held = [layout.key_for(Kind.BUNDLE, paper.number) in stored for paper in registry.papers]
    assert held == [False, True, True, True, True]
    assert state.client.list_objects_v2(Bucket=state.name)["KeyCount"] > 0


def test_the_alerts_and_the_manual_name_the_metrics_that_are_written(run, sync, tmp_path):
    run(*sync, "--metrics-file", "sync.prom")
    run("audit", "--metrics-file", "audit.prom")
    running = Metrics(Report("backfill", "mirror"), tmp_path / "running.prom")
    running.step = Step("Fetching", 1, 2)
    running.write()
    written = {
        family.name.removeprefix("mirror_spider_")
        for path in tmp_path.glob("*.prom")
        for family in text_string_to_metric_families(path.read_text())
    }

    alerts = (ROOT / "deploy/prometheus/alerts.yml").read_text()
    assert set(re.findall(r"mirror_spider_(\w+)", alerts)) <= written
    page = (ROOT / "docs/metrics.md").read_text()
    first_column = " ".join(re.findall(r"^\|([^|]+)", page, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_column)) == written
