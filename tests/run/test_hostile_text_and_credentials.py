import base64
import json

from prometheus_client.parser import text_string_to_metric_families

from mirror_spider.simulator import SigningKey, Site, faults
from tests.support.damage import contents, write_list

HOSTILE = '\x1b]0;owned\x07\x1b[2J\x9b\u202e[/bold][link=x]"}\nforged_line 1\r<script>'
PASSWORD = "hunter2secret"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()


def assert_inert(text):
    assert all(line.isprintable() and not line.startswith("forged_line") for line in text.split("\n")), text


def test_text_from_documents_stays_text(mirror, registry, origin):
    titled = registry.add(title=HOSTILE, category=HOSTILE)
    titled.hints = [f"http://127.0.0.1:1/{HOSTILE}"]
    rejected = registry.papers[0]
    origin.fail(rejected.number, faults.body(registry.bundle(rejected, key=SigningKey(HOSTILE))))
    metrics, export = mirror.home / "metrics.prom", mirror.home / "left.txt"
    options = [
        "--list",
        write_list(mirror, [titled, rejected]),
        "--metrics-file",
        metrics,
        "--export",
        export,
    ]
    crawl = mirror.run("sync", "-v", *options, text=True, code=5)
    (mirror.folder / HOSTILE.replace("/", "")).touch()
    shown = mirror.run("show", titled.number, text=True)
    logged = mirror.run("sync", rejected.number, "--log-format", "json", text=True, code=5)
    others = [mirror.run("status", text=True), mirror.run("audit", text=True, code=1)]

    for result in (crawl, shown, logged, *others):
        assert_inert(result.out + result.err)
    assert "[/bold][link=x]" in shown.out
    assert all(json.loads(line)["message"] for line in logged.err.splitlines())
    assert_inert(metrics.read_text())
    families = list(text_string_to_metric_families(metrics.read_text()))
    assert families and all(family.name.startswith("mirror_spider") for family in families)
    assert rejected.number in export.read_text()
    assert_inert(export.read_text().replace("\t", " "))
    assert "1\r<script>" not in (mirror.folder / "index.html").read_bytes().decode()


def test_credentials_go_to_their_own_site_and_appear_nowhere(mirror, registry, origin):
    sound, redirected, garbled, forged = papers = registry.papers[:4]
    source = origin.url.replace("://", f"://me:{PASSWORD}@")
    origin.fail("/list.txt", faults.body("\n".join(p.number for p in papers).encode(), "text/plain"))
    origin.fail(garbled.number, faults.endless_headers())
    origin.fail(forged.number, faults.forged())
    options = ["--source", source, "--public-url", source]
    files = ["--metrics-file", mirror.home / "metrics.prom", "--export", mirror.home / "left.txt"]
    with Site(registry) as elsewhere:
        origin.fail(redirected.number, faults.redirect(elsewhere.url, keep_path=True))
        seeds = [f"{source}/pith/{sound.number}", "--list", f"{source}/list.txt?token={PASSWORD}"]
        results = [
            mirror.run("sync", "-v", *seeds, *options, *files, "--allow-host", elsewhere.host, code=1),
            mirror.run("check", "-v", *options, code=1),
            mirror.run("status"),
            mirror.run("backfill", f"{source}/absent.txt?token={PASSWORD}", *options, code=None),
            mirror.run("sync", f"http://me:{PASSWORD}/x@{origin.host}/pith/{sound.number}", *options, code=2),
        ]
    assert mirror.held() == {sound.number, redirected.number}
    assert {request.headers["Authorization"] for request in origin.requests("bundle")} == {f"Basic {BASIC}"}
    assert {request.headers["Authorization"] for request in elsewhere.log} == {None}
    texts = {name: body.decode("latin-1") for name, (body, _) in contents(mirror.home).items()}
    texts |= {f"output {index}": result.out + result.err for index, result in enumerate(results)}
    assert [name for name, text in texts.items() if PASSWORD in text or BASIC in text] == []
