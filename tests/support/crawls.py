"""Lists to crawl, what the server saw, and ledgers that have grown older."""

import json
import sqlite3
from contextlib import closing
from itertools import pairwise


def write_list(mirror, lines, name="papers.txt"):
    """Papers are listed by number, so that each takes no request to the resolver."""
    path = mirror.home / name
    path.write_text("".join(f"{getattr(line, 'number', line)}\n" for line in lines))
    return path


def numbers(papers):
    return {paper.number for paper in papers}


def bundles_asked(site):
    """The number in each request for a bundle, in order of arrival."""
    return [request.path.split("/")[-2] for request in site.requests("/bundle.json")]


def gaps(requests):
    return [later.time - earlier.time for earlier, later in pairwise(requests)]


def let_time_pass(mirror, seconds):
    """Move the ledger's times back, as if so long had gone by."""
    with closing(sqlite3.connect(mirror.state / "ledger.sqlite")) as db, db:
        db.execute("UPDATE records SET checked_at = checked_at - ?", (seconds,))
        db.execute(
            "UPDATE jobs SET tried_at = tried_at - ?1, due_at = due_at - ?1 WHERE tried_at > 0", (seconds,)
        )
        db.execute("UPDATE gone SET since = since - ?1, until = until - ?1", (seconds,))
        db.execute("UPDATE papers SET new_at = new_at - ?", (int(seconds),))
        db.execute("UPDATE meta SET value = value - ? WHERE key = 'last_good_run'", (seconds,))
        for key, text in db.execute("SELECT key, value FROM meta WHERE key GLOB 'routes *'").fetchall():
            routes = {route: since and since - seconds for route, since in json.loads(text).items()}
            db.execute("UPDATE meta SET value = ? WHERE key = ?", (json.dumps(routes), key))
        for origin, text in db.execute("SELECT origin, health FROM hosts").fetchall():
            health = json.loads(text)
            health["paused_until"] -= seconds
            db.execute("UPDATE hosts SET health = ? WHERE origin = ?", (json.dumps(health), origin))
