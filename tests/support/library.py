"""A mirror for tests of reading."""

import csv
import hashlib
import io
import json
import shutil

import mirror_spider
from mirror_spider.pith import canonical_json
from mirror_spider.sync.sync import sync
from tests.support.cli import Mirror


class Library(Mirror):
    """A mirror that is filled from files, in this process, so that its documents can say anything."""

    def __init__(self, home, registry, bucket=None):
        super().__init__(home, registry, bucket=bucket)
        self.registry = registry

    def load(self, *documents):
        folder = self.home / "incoming"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for index, document in enumerate(documents):
            (folder / f"{index:05}.json").write_bytes(document)
        report = self.context("sync", offline=True).carry_out(lambda context: sync(context, [str(folder)]))
        assert report.exit_code == 0, report.summary()

    def add(self, *papers):
        builders = (self.registry.bundle, self.registry.record, self.registry.citation_record)
        self.load(*(build(paper) for paper in papers for build in builders))

    def update(self, *papers):
        for paper in papers:
            self.registry.update(paper)
        self.load(*map(self.registry.bundle, papers))

    def correct(self, paper, corrections):
        def edit(bundle):
            state = bundle["state"]
            state["current"]["corrections"] = corrections
            del state["state_sha256"]
            state["state_sha256"] = hashlib.sha256(canonical_json(state)).hexdigest()

        self.load(self.registry.bundle(paper, edit=edit))

    def give_notice(self, citing, cited, events):
        def edit(record):
            for item in record["outbound"]:
                if item["citation"]["cited_work"]["pith_arxiv_id"] == cited.arxiv:
                    item["standing_notice"]["events"] = events

        self.load(self.registry.citation_record(citing, edit=edit))

    def open(self, *, ledger=True):
        return mirror_spider.open_mirror(self.folder, state=self.state if ledger else None, trust=self.trust)

    def changes(self, after=None, **options):
        with self.open(**options) as mirror:
            return mirror.changes(after)

    def rows(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, **options).out.splitlines()]

    def table(self, *arguments, **options):
        out = self.run(*arguments, "--csv", text=True, **options).out
        return list(csv.DictReader(io.StringIO(out, newline="")))

    def catalogs(self):
        return list(self.state.glob("catalog-*.sqlite"))

    def lose_catalog(self):
        assert self.catalogs()
        for path in self.state.glob("catalog-*"):
            path.unlink()
