"""What store, ledger and feed attest, read from their files and not through the code under test."""

import json
import sqlite3
from contextlib import closing, suppress

from mirror_spider.pith import Kind
from mirror_spider.store.layout import BUNDLES, FEED_HEAD, WITHDRAWALS, Role, classify, key_for
from tests.support.damage import documents
from tests.support.feeds import feed_contents


def entries(items):
    return {(item["target"], item["by"], item["at"]) for item in items}


def standing(withdrawals, lifted):
    def is_lifted(target, by, at):
        return any((target, by) == lifting[:2] and at <= lifting[2] for lifting in lifted)

    return {entry for entry in withdrawals if not is_lifted(*entry)}


class Evidence:
    """What a mirror's store, ledger and feed show at one moment."""

    def __init__(self, mirror):
        self.stored = {}
        for key, body in documents(mirror).items():
            role, name = classify(key)
            if role != Role.STATE:
                self.stored[key] = mirror.verified(body)
                assert self.stored[key].name == name
        self.published = {}
        lists = [mirror.store.read(WITHDRAWALS)]
        if head := mirror.store.read(FEED_HEAD):
            contents = feed_contents(mirror.store).items()
            self.published = {key_for(*what): mirror.verified(body) for what, body in contents}
            if reference := json.loads(head).get("withdrawals"):
                lists.append(mirror.store.read(BUNDLES + reference["path"]))
        state = mirror.state_folder()
        with suppress(FileNotFoundError):
            _checksum, content = json.loads((state / "withdrawals.json").read_text())
            lists.append(json.loads(content)[1])

        self.dates = {}
        self.has_losses_in_ledger = False
        ledger = state / "ledger.sqlite"
        with (
            suppress(sqlite3.DatabaseError),
            closing(sqlite3.connect(f"file:{ledger}?mode=rw", uri=True)) as db,
        ):
            meta = dict(db.execute("SELECT key, value FROM meta"))
            if head and json.loads(head)["mirror_id"] in meta.get("mirror_id", ""):
                rows = db.execute("SELECT kind, name, stamp FROM documents")
                self.dates = {key_for(kind, name): stamp for kind, name, stamp in rows}
                self.has_losses_in_ledger = any(db.execute("SELECT 1 FROM wanted WHERE why = 'lost'"))
        for key, document in (*self.stored.items(), *self.published.items()):
            self.dates[key] = max(self.dates.get(key, 0), document.stamp.timestamp())
        lists = [json.loads(text) for text in lists if text]
        self.lifted = {entry for each in lists for entry in entries(each.get("lifted", ()))}
        self.withdrawals = standing(
            {entry for each in lists for entry in entries(each["withdrawals"])}, self.lifted
        )

    def numbers(self):
        """Those with a bundle or a record in the store, withdrawn or not."""
        current = (
            document for key, document in self.stored.items() if key == key_for(document.kind, document.name)
        )
        return {document.name for document in current if not document.kind.is_named_by_paper}

    def rolled_back(self):
        """Those whose stored bundle is older than one that the mirror had. A run counts them as lost."""
        return {
            document.name
            for key, document in self.stored.items()
            if key == key_for(Kind.BUNDLE, document.name) and document.stamp.timestamp() < self.dates[key]
        }

    def served(self):
        return {
            (place, key): document.raw
            for place in ("stored", "published")
            for key, document in getattr(self, place).items()
        }


def is_covered(paper, withdrawals):
    return any(target in (paper.number, f"arxiv:{paper.arxiv}") for target, _, _ in withdrawals)
