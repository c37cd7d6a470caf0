"""What a healthy site has at each address."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qs

from mirror_spider.pith.ids import BadIdentifier
from mirror_spider.simulator.bundle_builder import MERGE_VERSION
from mirror_spider.simulator.exchange import HTML, JSON, NOT_FOUND, Reply
from mirror_spider.simulator.paper import Hint, Paper
from mirror_spider.simulator.registry import Registry
from mirror_spider.simulator.registry_clock import stamp
from mirror_spider.simulator.signer import Json, compact, digest

BundlePaths = Literal["both", "well-known", "pith"]
Resolver = Literal["json", "redirect", "absent"] | None

_BY_NUMBER = re.compile(r"(/\.well-known)?/pith/([A-Z2-7]{26})(.*)")
_CITATION_RECORD = re.compile(r"/paper/(.+)/citation-record\.json")
_INTEGRITY_REPORT = re.compile(r"/pith/(.+)/integrity\.json")
_TYPES = {".json": JSON, ".html": HTML, ".txt": "text/plain", ".xml": "application/xml"}


@dataclass(frozen=True)
class PithRoutes:
    registry: Registry
    url: str
    bundle_paths: BundlePaths
    resolver: Resolver
    mirrors: Sequence[Hint]

    def reply(self, path: str, query: str) -> Reply:
        if match := _BY_NUMBER.fullmatch(path):
            paper = self.registry.find(match[2])
            return self._document(paper, bool(match[1]), match[3]) if paper else NOT_FOUND
        if (match := _CITATION_RECORD.fullmatch(path)) and (paper := self._paper(match[1])):
            tag = self.registry.content_tag("citation_record", paper)
            return Reply(body=self.registry.citation_record(paper), tag=tag)
        if (match := _INTEGRITY_REPORT.fullmatch(path)) and (paper := self._paper(match[1])):
            tag = self.registry.content_tag("integrity_report", paper)
            return Reply(body=self.registry.integrity_report(paper), tag=tag)
        if path == "/api/pith-number/resolve":
            return self._resolve(parse_qs(query).get("arxiv", [""])[0])
        if path == "/pith-mirrors.json":
            return self._manifest()
        if path == "/pith-signing-key.json":
            return Reply(body=compact(self.registry.key.public()))
        return NOT_FOUND

    def _document(self, paper: Paper, well_known: bool, rest: str) -> Reply:
        # The tag is taken first: an update in between then costs a fetch, where it would have hidden news.
        tag = self.registry.content_tag("record" if rest == ".json" else "bundle", paper)
        has_path = self.bundle_paths in ("both", "well-known" if well_known else "pith")
        if rest == "/bundle.json" and has_path:
            return Reply(body=self.registry.bundle(paper), tag=tag)
        if well_known:
            return NOT_FOUND
        if rest == "/state.json" and has_path:
            return Reply(body=compact(json.loads(self.registry.bundle(paper))["state"]))
        if rest == ".json":
            return Reply(body=self.registry.record(paper), tag=tag)
        if rest == "":
            return Reply(body=f"<!doctype html><h1>{paper.pith_number}</h1>".encode(), content_type=HTML)
        return NOT_FOUND

    def _resolve(self, arxiv: str) -> Reply:
        paper = self._paper(arxiv)
        if paper and self.resolver == "json":
            return resolver_reply(paper)
        if paper and self.resolver == "redirect":
            return Reply(302, headers={"Location": f"{self.url}/pith/{paper.number}"})
        return NOT_FOUND

    def _paper(self, arxiv: str) -> Paper | None:
        try:
            return self.registry.resolve(arxiv)
        except BadIdentifier:
            return None

    def _manifest(self) -> Reply:
        mirrors = [self._listing(mirror) if isinstance(mirror, str) else mirror for mirror in self.mirrors]
        manifest = {
            "manifest_type": "pith_mirror_manifest",
            "manifest_version": "1.0",
            "generated_at": stamp(self.registry.now),
            "merge_version": MERGE_VERSION,
            "mirrors": mirrors,
        }
        return Reply(body=compact(manifest), tag=digest(mirrors)[:32])

    def _listing(self, base_url: str) -> Json:
        base_url = base_url.rstrip("/")
        return {
            "name": "Simulated Mirror",
            "mirror_type": "https" if base_url.startswith("https:") else "http",
            "base_url": base_url,
            "status": "active",
            "public_key": self.registry.key.public(),
            "bundle_pattern": base_url + "/pith/{suffix}/bundle.json",
            "state_pattern": base_url + "/pith/{suffix}/state.json",
            "well_known_pattern": base_url + "/.well-known/pith/{suffix}/bundle.json",
        }


def resolver_reply(paper: Paper) -> Reply:
    return Reply(body=compact({"pith_number": paper.pith_number, "source": paper.source()}))


def file_reply(folder: Path, path: str) -> Reply:
    """A file as any static web server would send it."""
    try:
        file = (folder / (path + "index.html" if path.endswith("/") else path).lstrip("/")).resolve()
        if not file.is_relative_to(folder.resolve()):
            return NOT_FOUND
        return Reply(body=file.read_bytes(), content_type=_TYPES.get(file.suffix, "application/octet-stream"))
    except (OSError, ValueError):
        return NOT_FOUND
