"""Each file against its own validator, and against what it assumes about the package."""

import re
import sys
import tomllib
from datetime import UTC, datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import yaml

from mirror_spider import __version__
from mirror_spider.limits import LIMITS
from tests.support.nginx import configure, free_port

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
MANIFESTS = sorted((DEPLOY / "kubernetes").glob("*.yaml"))


def pod_templates():
    for path in MANIFESTS:
        for resource in yaml.safe_load_all(path.read_text()):
            spec = resource.get("spec", {})
            if template := spec.get("jobTemplate", {"spec": spec})["spec"].get("template"):
                yield pytest.param(template, id=resource["metadata"]["name"])


def test_systemd_units(validate, tmp_path):
    # The validator wants the program to exist.
    for unit in (DEPLOY / "systemd").iterdir():
        text = unit.read_text().replace("/opt/mirror-spider/bin/mirror-spider", sys.executable)
        (tmp_path / unit.name).write_text(text)
    assert validate("systemd-analyze", "verify", "--recursive-errors=no", *tmp_path.iterdir()) == ""


def test_the_service_is_hardened(validate):
    # Exposure is scored from 0 to 100, and a service with no hardening has 96.
    service = DEPLOY / "systemd/mirror-spider.service"
    validate("systemd-analyze", "security", "--offline=true", "--threshold=25", service)


@pytest.mark.parametrize("month", [1, 7])
def test_the_schedules_start_after_arxivs_nightly_update(month):
    update = datetime(2026, month, 15, 22, 30, tzinfo=ZoneInfo("America/New_York")).astimezone(UTC).time()
    crontab = (DEPLOY / "crontab").read_text()
    job = yaml.safe_load((DEPLOY / "kubernetes/cronjob.yaml").read_text())["spec"]
    timer = (DEPLOY / "systemd/mirror-spider.timer").read_text()
    assert "\nCRON_TZ=UTC\n" in crontab and job["timeZone"] == "Etc/UTC"
    hours = [
        *re.findall(r"\d+ (\d+) \* \* \* .* sync ", crontab),
        job["schedule"].split()[1],
        re.search(r"OnCalendar=\S+ (\d+):\d+ UTC", timer)[1],
    ]
    assert len(hours) == 3 and all(time(int(hour)) > update for hour in hours)


@pytest.mark.slow
def test_alert_rules(validate):
    validate("promtool", "check", "rules", DEPLOY / "prometheus/alerts.yml")
    validate("promtool", "test", "rules", DEPLOY / "prometheus/alerts.test.yml")


def test_kubernetes_manifests(validate):
    # A kind that it does not know is only a warning.
    assert validate("kubernetes-validate", "--strict", "--quiet", *MANIFESTS) == ""


@pytest.mark.usefixtures("needs_nginx")
def test_nginx_configuration(validate, tmp_path):
    assert "[warn]" not in validate(*configure(tmp_path, tmp_path / "nginx", free_port()), "-t")


@pytest.mark.parametrize("template", list(pod_templates()))
def test_pods(template):
    pod = template["spec"]
    (container,) = pod["containers"]
    assert container["image"] == f"mirror-spider:{__version__}"
    assert pod.get("terminationGracePeriodSeconds", 30) > LIMITS.exit_seconds
    assert pod["enableServiceLinks"] is False
    if any(word.startswith(("dask", "--cluster")) for word in container["command"]):
        assert "mirror-spider/dask" in template["metadata"]["labels"], "the network policy goes by this label"
    assert "ephemeral-storage" in container["resources"]["requests"]
    if container["command"][:2] == ["dask", "worker"]:
        assert f"--memory-limit={container['resources']['limits']['memory']}B" in container["command"]
    if container["command"][0] == "mirror-spider":
        settings = yaml.safe_load((DEPLOY / "kubernetes/settings.yaml").read_text())["data"]
        scraped = template["metadata"]["annotations"]["prometheus.io/port"]
        assert settings["MIRROR_SPIDER_METRICS_PORT"] == f"0.0.0.0:{scraped}"


def test_the_image_is_given_all_that_the_build_reads():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = project["tool"]["setuptools"]["package-dir"].values()
    needed = {"pyproject.toml", "constraints.txt", project["project"]["readme"], *folders}
    assert set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == needed


def test_every_dependency_is_locked():
    def name(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if line[0] != "#"]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    assert {name(wanted) for group in groups for wanted in group} - set(map(name, lines)) == {"mirror-spider"}


def test_the_wheel_has_every_package():
    """pyproject.toml lists them by hand, because settings/ lies outside the package's folder."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("mirror_spider/**/*.py")}
    assert set(listed) == found | {"mirror_spider.settings"}
