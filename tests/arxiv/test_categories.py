"""What the name of an archive or a category stands for, in `--category` and in `arxiv:NAME`."""

import json
import sqlite3
from contextlib import closing

import pytest

from mirror_spider.arxiv.sets import ArxivSet, matches, split_patterns
from mirror_spider.errors import UsageError
from mirror_spider.store.layout import DESCRIPTOR
from tests.support.crawls import numbers


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("cs", "cs.AI cmp-lg math.IT eess.SY cs.XY", "physics.optics eess.SP"),
        ("astro-ph", "astro-ph astro-ph.GA", "hep-ph"),
        ("astro-ph.*", "astro-ph astro-ph.GA", "hep-ph"),
        ("EESS.sy", "eess.SY cs.SY", "cs.AI"),
        ("math.A?", "math.AG alg-geom", "math.CO"),
        ("alg-geom", "alg-geom", "math.AG"),
        ("math-ph", "math.MP", "math.AG"),
        ("+cs.XY", "cs.XY", "cs.AI"),
    ],
)
def test_a_pattern_covers_categories_aliases_and_retired_names(pattern, inside, outside):
    patterns = split_patterns([pattern])
    assert all(matches(patterns, (name,)) for name in inside.split())
    assert not matches(patterns, tuple(outside.split()))


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("cs.ML", "cs.LG or stat.ML"),
        ("AI", "cs.AI"),
        ("astroph", "astro-ph"),
        ("maths.*", "math"),
        ("cs.XY", "+"),
    ],
)
def test_a_name_that_can_match_nothing_gets_a_suggestion(name, advice):
    for read in (lambda: split_patterns([f"hep-th,{name}"]), lambda: ArxivSet.named(name)):
        with pytest.raises(UsageError) as refusal:
            read()
        assert advice in refusal.value.advice


def test_every_command_refuses_a_wrong_name_before_it_works(mirror, registry, origin, listing):
    assert "cs.LG" in mirror.run("backfill", "arxiv:2401", "--category", "cs.ML", code=2, text=True).err
    assert "cs.LG" in listing("arxiv:cs.ML", code=2, text=True).err
    assert not origin.log and not mirror.folder.exists()
    mirror.run("sync", registry.papers[0].number)
    for command in (["check"], ["list"], ["search", "the"], ["export", mirror.home / "out", "--as", "csv"]):
        assert "cs.LG" in mirror.run(*command, "--category", "cs.ML", code=2, text=True).err


def test_a_saved_scope_opens_and_fetches_what_its_narrower_meaning_left_out(mirror, registry):
    papers = [registry.add(category=name) for name in ("hep-th", "cs.SY", "astro-ph.GA")]
    mirror.run("sync", *numbers(papers), "--category", "hep-th", code=1)
    # This is what is stored by a release in which the other three words matched nothing.
    scope = {"only": "all", "categories": ["hep-th", "eess.SY", "astro-ph", "cs.ML"], "since": None}
    descriptor = mirror.folder / DESCRIPTOR
    descriptor.write_text(json.dumps(json.loads(descriptor.read_text()) | {"scope": scope}))
    with closing(sqlite3.connect(mirror.state / "ledger.sqlite")) as db, db:
        db.execute("UPDATE meta SET value = ? WHERE key = 'scope'", (json.dumps(scope),))

    result = mirror.run("sync")
    assert mirror.held() == numbers(papers) and "without this run asking" not in result.err
    assert "cs.ML" in result.json["notes"][0]
    assert json.loads(descriptor.read_text())["scope"] == mirror.run("status").json["scope"] == scope


def test_a_category_that_is_newer_than_the_table_can_be_mirrored(mirror, registry, listing):
    paper = registry.add(category="cs.XY")
    listing("arxiv:+cs.xy", "--category", "+cs.XY")
    assert mirror.held() == {paper.number}
