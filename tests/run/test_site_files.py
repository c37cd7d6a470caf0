"""The manifest and the status page that real runs write."""

import json
from urllib.request import urlopen

from mirror_spider.simulator import Site, faults
from mirror_spider.store.layout import MANIFEST, STATUS_PAGE, is_published


def test_the_manifests_patterns_lead_to_the_documents(mirror, registry):
    paper = registry.papers[0]
    with Site.static(mirror.folder, prefix="pith-mirror") as site:
        mirror.run("sync", paper.number, "--public-url", f"http://user:secret@{site.host}/pith-mirror/")
        manifest = json.loads(mirror.store.read(MANIFEST))
        assert (manifest["manifest_type"], manifest["manifest_version"]) == ("pith_mirror_manifest", "1.0")
        (entry,) = manifest["mirrors"]
        assert entry["base_url"] == site.url and "secret" not in str(manifest)
        found = {}
        for name in ("bundle", "well_known", "state"):
            with urlopen(entry[f"{name}_pattern"].format(suffix=paper.number)) as reply:
                found[name] = json.load(reply)
    assert found["bundle"] == found["well_known"] == json.loads(mirror.bundle(paper))
    assert found["state"] == found["bundle"]["state"]
    assert b"127.0.0.1" not in mirror.store.read(STATUS_PAGE)


def test_the_page_names_no_private_source_or_address(mirror, follower, registry, origin):
    with Site(registry) as broken:
        broken.fail("bundle.json", faults.hang_up())
        mirror.run("sync", registry.papers[0].number, "--source", broken.url, "--source", origin.url)
    assert mirror.store.read(MANIFEST) is None
    follower.run(
        "follow", mirror.folder, "--public-url", "http://pith.corp.internal", "--layout", "well-known"
    )

    assert b"Private source" in mirror.store.read(STATUS_PAGE)
    for page in (mirror.store.read(STATUS_PAGE).decode(), follower.store.read(STATUS_PAGE).decode()):
        assert not [text for text in ("127.0.0.1", ".internal", str(mirror.home)) if text in page]
    served = [follower.store.read(key) for key in follower.keys("") if is_published(key)]
    assert not any(str(mirror.home).encode() in body for body in served)
    (entry,) = json.loads(follower.store.read(MANIFEST))["mirrors"]
    assert entry["bundle_pattern"] == entry["well_known_pattern"] and entry["state_pattern"] is None
