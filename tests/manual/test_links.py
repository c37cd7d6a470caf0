"""Each link between the project's pages leads to a file, and to a heading in it."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.md")])
#: Messages, comments and alert rules name pages too.
OTHER_FILES = [*ROOT.glob("mirror_spider/**/*.py"), *filter(Path.is_file, ROOT.glob("deploy/**/*"))]


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them."""
    tokens = parse(page)
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    targets = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    return [target for target in targets if target and ":" not in target]


def is_broken(link, start):
    name, _, anchor = link.partition("#")
    target = start.parent / name if name else start
    if not target.exists():
        return True
    return bool(anchor) and anchor not in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    assert [link for link in links(page) if is_broken(link, page)] == []


def test_the_pages_that_other_files_name_exist():
    named = {link for path in OTHER_FILES for link in re.findall(r"docs/[\w-]+\.md[#\w-]*", path.read_text())}
    assert named and [link for link in named if is_broken(link, ROOT / "README.md")] == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n\n| x |\n| - |\n| [1](#a-b-c) [2](#d) [3](page.md#d) ![4](e.png) |\n")
    assert [link for link in links(page) if is_broken(link, page)] == ["#d", "page.md#d", "e.png"]
