"""What a plain `sync` will and will not do on the network. Every address here is a server of the test's own."""

import os
from itertools import pairwise
from pathlib import Path

import pytest

from mirror_spider import __version__
from mirror_spider.simulator import Site, faults
from tests.support.cli import Mirror, finish
from tests.support.tls import make_tls


def test_certificates_are_checked_and_https_is_never_left(tmp_path, registry, origin):
    good, downgraded = registry.papers[:2]
    tls = make_tls(tmp_path / "tls")
    with Site(registry, ssl_context=tls.ssl_context) as site:
        mirror = Mirror(tmp_path, registry, site)
        result = mirror.run("sync", good.number, "--hints", "none", code=1)
        assert set(result.reasons) == {"bad_certificate"} and not site.log

        site.fail(downgraded.number, faults.redirect(origin.url, keep_path=True))
        options = "--hints", "none", "--retry-now", "--allow-host", origin.host
        seeds = good.number, downgraded.number
        result = mirror.run("sync", *seeds, *options, env={"SSL_CERT_FILE": tls.ca_file}, code=1)
    assert (result.reasons, mirror.held()) == (["insecure_redirect"], {good.number})
    assert origin.connections == 0


def test_hints_and_redirects_reach_neither_other_schemes_nor_unnamed_private_addresses(
    mirror, registry, origin, tmp_path
):
    hinting, to_private, to_file = registry.papers[:3]
    (file := tmp_path / "bundle.json").write_bytes(registry.bundle(to_file))
    with Site(registry) as private:
        hinting.hints = [
            private.url,
            f"http://localhost:{private.port}",
            {"bundle_url": file.as_uri()},
            {"bundle_url": f"ftp://{private.host}/bundle.json"},
            {"bundle_url": f"{origin.url}/pith/{hinting.number}/action/claim"},
        ]
        origin.fail(to_private.number, faults.redirect(private.url, keep_path=True))
        origin.fail(to_file.number, faults.redirect(file.as_uri()))
        result = mirror.run("sync", hinting.number, to_private.number, to_file.number, code=1)
        assert result.counts == {"stored": 1, "failed": 2}
        assert set(result.reasons) == {"bad_url", "private_address"}
        assert private.connections == 0 and not origin.requests("/action")
        assert f"--allow-host {private.host}" in result.out

        assert mirror.run("sync", to_private.number, "--allow-host", private.host).counts == {"stored": 1}


def test_size_and_depth_are_limited(mirror, registry, origin):
    papers = registry.papers[:3]
    replies = [faults.endless_body(), faults.gzip_bomb(32), faults.body(b"[" * 65 + b"]" * 65)]
    for paper, reply in zip(papers, replies, strict=True):
        origin.fail(paper.number, reply)
    result = mirror.run("sync", *(paper.number for paper in papers), code=1)
    assert (result.counts, result.reasons) == ({"failed": 3}, ["too_deep", "too_large", "too_large"])


def test_robots_txt_the_rate_and_an_honest_name(mirror, registry, origin):
    *allowed, forbidden = registry.papers[:3]
    origin.robots = f"User-agent: mirror-spider\nDisallow: /*{forbidden.number}\n"
    seeds = [paper.number for paper in (forbidden, *allowed)]
    result = mirror.run("sync", *seeds, "--rate", "5", "--contact", "me@example.org", code=5)
    assert result.counts == {"stored": 2, "failed": 1} and "robots.txt" in result.err
    assert origin.log[0].path == "/robots.txt" and not origin.requests(forbidden.number)
    agents = {request.headers["User-Agent"] for request in origin.log}
    assert agents == {f"mirror-spider/{__version__} (+me@example.org)"}
    gaps = [later.time - earlier.time for earlier, later in pairwise(origin.log)]
    assert len(gaps) >= 6 and sum(gaps) >= 0.2 * (len(gaps) - 2)  # a busy server may log the first ones late


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads Linux's table of sockets")
def test_a_crawl_listens_on_no_port(mirror, registry, origin):
    origin.fail("bundle.json", gate := faults.Gate())
    process = mirror.start("sync", registry.papers[0].number)
    try:
        gate.wait()
        files = {os.path.realpath(fd).rpartition("/")[2] for fd in Path(f"/proc/{process.pid}/fd").iterdir()}
        rows = [
            line.split()
            for table in Path("/proc/net").glob("tcp*")
            for line in table.read_text().splitlines()
        ]
    finally:
        gate.release()
        finish(process)
    connected = "01"
    assert {row[3] for row in rows if f"socket:[{row[9]}]" in files} == {connected}
    assert origin.log[0].headers["User-Agent"] == f"mirror-spider/{__version__}"
