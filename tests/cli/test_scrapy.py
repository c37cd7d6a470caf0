"""What a Scrapy developer can do, with Scrapy's own command."""

import hashlib
import json
import re
import shlex

import pytest
from scrapy.settings import Settings

from mirror_spider.addon import MirrorAddon
from mirror_spider.errors import UsageError
from mirror_spider.items import EXPORTED_FIELDS
from mirror_spider.simulator import Site, faults
from mirror_spider.store.layout import key_for
from tests.support.scrapy_project import CHECKOUT, crawl, items_in, scrapy

PAGE = (CHECKOUT / "docs/extending.md").read_text()
COMPONENTS = """
from mirror_spider.settings.base import *
import asyncio, dataclasses, scrapy

SPIDER_MODULES = [*SPIDER_MODULES, "library"]
ITEM_PIPELINES = {"library.Pipeline": 1}
DOWNLOADER_MIDDLEWARES = {"library.Middleware": 543}
EXTENSIONS = {"library.Extension": 0}

def note(*words):
    with open("seen", "a") as file:
        print(*words, file=file)

class Pipeline:
    async def process_item(self, item):
        if isinstance(item, dict):
            return item
        note("item", item.kind, item.action, len(item.body) > 0)
        item.document = None
        if item.kind == "record":
            raise scrapy.exceptions.DropItem("not wanted")
        if item.kind == "citation_record":
            raise ZeroDivisionError
        return dataclasses.asdict(item)

class Middleware:
    def process_request(self, request):
        if "X-Library" not in request.headers:
            return request.replace(headers={"X-Library": "yes"})

class Extension:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        crawler.signals.connect(self.closed, scrapy.signals.spider_closed)
        return self

    def closed(self, reason):
        note("closed", reason)

class Own(scrapy.Spider):
    name = "own"

    async def start(self):
        yield scrapy.Request(self.url, dont_filter=True)

    def parse(self, response):
        yield {"status": response.status}
"""


def write_examples(folder):
    for name, text in re.findall(r"^`([\w.]+)`:\n\n```\w+\n(.*?)```", PAGE, re.S | re.M):
        (folder / name).write_text(text)
    return [shlex.split(line)[1:] for line in re.findall(r"^scrapy .*", PAGE, re.M)]


@pytest.fixture
def project(mirror):
    write_examples(mirror.home)
    (mirror.home / "library.py").write_text(COMPONENTS)
    return mirror.home


def test_scrapy_lists_the_spiders():
    assert scrapy(CHECKOUT, "list").out.split() == ["backfill", "follow", "sync"]


def test_scrapy_crawl_has_the_same_guards_and_exit_codes(mirror, registry, origin):
    good, forged = registry.papers[:2]
    origin.fail(forged.number, faults.forged())
    with Site(registry) as private:
        origin.mirrors = [private.url]
        result = crawl(mirror, "sync", "-s", "ADDONS={}", seeds=f"{good.arxiv},{forged.number}", code=1)
    assert (result.reasons, mirror.held()) == (["bad_signature", "private_address"], {good.number})
    assert private.connections == 0
    refused = crawl(mirror, "sync", "-s", "TELNETCONSOLE_ENABLED=1", code=2).err
    assert "TELNETCONSOLE_ENABLED would remove a guard" in refused


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REMOTE_CONTROL_ENABLED", "1"),
        ("DOWNLOAD_VERIFY_CERTIFICATES", "False"),
        ("ROBOTSTXT_OBEY", "0"),
        ("TWISTED_REACTOR_ENABLED", "1"),
        ("ITEM_PIPELINES", '{"mirror_spider.pipelines.VerifyPipeline": null}'),
        ("ITEM_PIPELINES", '{"mirror_spider.pipelines.PublishPipeline": null}'),
        ("DOWNLOADER_MIDDLEWARES", '{"mirror_spider.middlewares.RobotsMiddleware": null}'),
        ("DOWNLOADER_MIDDLEWARES", '{"scrapy.downloadermiddlewares.redirect.RedirectMiddleware": 600}'),
        ("DOWNLOAD_HANDLERS", '{"file": "scrapy.core.downloader.handlers.file.FileDownloadHandler"}'),
        ("DOWNLOAD_HANDLERS", '{"https": "scrapy.core.downloader.handlers.file.FileDownloadHandler"}'),
    ],
)
def test_a_setting_that_removes_a_guard_is_named(name, value):
    settings = Settings()
    MirrorAddon().update_settings(settings.copy())
    settings.set(name, value, "cmdline")
    with pytest.raises(UsageError, match=name):
        MirrorAddon().update_settings(settings)


def test_a_projects_components_run_and_cannot_undo_a_record(mirror, registry, origin, project):
    seeds = ",".join(paper.number for paper in registry.papers)
    with Site(registry) as hinted:
        origin.mirrors = [hinted.url]
        logging = ("-L", "DEBUG", "--logfile", "x.log")
        result = crawl(
            mirror,
            "sync",
            "-O",
            "items.jsonl",
            "-s",
            "LOG_FILE_APPEND=0",
            *logging,
            seeds=seeds,
            allow_host=hinted.host,
        )
        assert hinted.requests("bundle.json")
    assert result.counts == {"stored": 8}
    kinds = ("bundle", "citation_record", "record")
    assert sorted((project / "seen").read_text().splitlines()) == ["closed finished"] + [
        f"item {kind} stored True" for kind in kinds for _ in range(8)
    ]
    assert all(request.headers["x-library"] == "yes" for request in origin.log)
    assert {item["name"] for item in items_in(project / "items.jsonl")} == mirror.held()
    log = (project / "x.log").read_text()
    assert "'mirror/stored': 8" in log and "DEBUG: GET" in log and "ZeroDivisionError" in log
    assert mirror.run("audit").json["faults"] == []
    assert mirror.run("sync", registry.papers[0].number, "--hints", "none").counts == {"unchanged": 1}
    assert (
        len((project / "seen").read_text().splitlines()) == 25
    )  # the mirror-spider command reads no project


@pytest.mark.slow
def test_a_pipeline_that_hangs_holds_up_no_record(mirror, registry, project):
    hanging = COMPONENTS.replace("raise ZeroDivisionError", "await asyncio.Event().wait()")
    (project / "library.py").write_text(hanging)
    result = crawl(mirror, "sync", "-O", "items.jsonl", seeds=registry.papers[0].number)
    assert result.counts == {"stored": 1} and "Giving up 1 item" in result.err
    assert len(items_in(project / "items.jsonl")) == 1


@pytest.mark.slow
def test_follow_exports_each_document_of_its_packs(upstream, follower, registry):
    upstream.offer(registry.papers)
    options = {"upstream": upstream.store.address, "apply_withdrawals": 1}
    crawl(follower, "follow", "-O", "items.jsonl", **options)
    items = items_in(follower.home / "items.jsonl")
    assert len(items) == 24 and all(tuple(item) == EXPORTED_FIELDS for item in items)
    for item in items:
        stored = follower.store.read(key_for(item["kind"], item["name"]))
        assert (item["action"], item["sha256"]) == ("stored", hashlib.sha256(stored).hexdigest())
    assert "needs one process" in crawl(follower, "follow", "-o", "x.csv", workers=2, code=2, **options).err


@pytest.mark.slow
def test_bodies_can_be_exported_to_standard_output(mirror, registry):
    paper, fields = registry.papers[0], ("-s", "FEED_EXPORT_FIELDS=name,body")
    out = crawl(
        mirror, "sync", "-o", "-:jsonl", *fields, seeds=paper.number, only="bundles", dry_run="off"
    ).out
    assert json.loads(out) == {"name": paper.number, "body": mirror.bundle(paper).decode()}
    assert "takes yes or no" in crawl(mirror, "sync", dry_run="maybe", code=2).err


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0, 20])
def test_closing_the_spider_stops_the_run_and_loses_nothing(mirror, registry, rate):
    for _ in range(32):
        registry.add()
    (mirror.home / "list").write_text("\n".join(paper.number for paper in registry.papers))
    result = crawl(mirror, "backfill", "-s", "CLOSESPIDER_ITEMCOUNT=1", lists="list", rate=rate)
    assert result.json["stopped_by"] == "closespider_itemcount" and result.json["queued"] > 20
    mirror.run("backfill", "list")
    held = mirror.run("status").json["documents"]
    assert held == {"bundle": 40, "record": 40, "citation_record": 40, "integrity_report": 0}


@pytest.mark.parametrize("has_items", [True, False])
def test_an_export_that_cannot_be_opened_fails_the_run_at_any_log_level(mirror, registry, has_items):
    paper = registry.papers[0]
    (mirror.home / "folder.jsonl").mkdir()
    mirror.run("sync", paper.number)
    options = {"seeds": registry.papers[1].number} if has_items else {"offline": "yes"}
    result = crawl(
        mirror, "sync", "-O", "folder.jsonl", "-L", "CRITICAL", "--logfile", "log", **options, code=1
    )
    assert "feed export" in result.json["failures"][0]
    assert len(mirror.held()) == (2 if has_items else 1)


@pytest.mark.slow
def test_scrapys_other_commands_work(origin, registry, project):
    url = f"{origin.url}/pith/{registry.papers[0].number}/bundle.json"
    assert json.loads(scrapy(project, "fetch", url).out)["bundle_type"] == "pith_open_graph_bundle"
    assert scrapy(project, "shell", url, "-c", "response.status").out.strip() == "200"
    for command in (["crawl", "own"], ["runspider", "library.py"]):
        scrapy(project, *command, "-a", f"url={url}", "-O", "own.jsonl")
        assert items_in(project / "own.jsonl") == [{"status": 200}]


def test_the_manuals_project(mirror, registry, origin):
    paper, (command, _) = registry.papers[0], write_examples(mirror.home)
    command = [word.replace("1904.01631", paper.arxiv) for word in command]
    local = ("-a", f"source={origin.url}", "-a", "rate=0", "-s", f"MIRROR_TRUST={mirror.trust[0]}")
    assert f"New: {paper.arxiv}v1 {paper.title}" in scrapy(mirror.home, *command, *local).out
    assert len(items_in(mirror.home / "items.jsonl")) == 3


def test_the_manuals_own_spider(tmp_path, mirror, registry, origin):
    _, command = write_examples(tmp_path)
    (tmp_path / "scrapy.cfg").unlink()
    paper = registry.papers[0]
    url = f"url={origin.url}/pith/{paper.number}/bundle.json"
    command = [url if word.startswith("url=") else word for word in command]
    command += ["-s", "TELNETCONSOLE_ENABLED=0", "-s", "REMOTE_CONTROL_ENABLED=0"]
    assert "Dropped: untrusted_key" in scrapy(tmp_path, *command).err
    scrapy(tmp_path, *command, "-s", f"MIRROR_TRUST={mirror.trust[0]}")
    assert (tmp_path / "checked.csv").read_text().splitlines()[1].endswith(f"{paper.number},{paper.arxiv}v1")
