"""Text that is no structured format gives every paper, and its markup is never a failure."""

import pytest

from mirror_spider.lists.entries import Category
from tests.lists.reading import BAD, OUT, A, B, C, read

ABS = "https://arxiv.org/abs"
TEXTS = {
    "yaml": f"papers:\n- title: One, two\n  bibtex: |\n    @misc{{x,\n      year = 2024\n    }}\n  arxiv: {A}\n"
    f"- title: Three\n  arxiv: null\n  year: 2012.05\n- id: {B}\n- url: '{ABS}/{C}'\n",
    "yaml ids": f'---\npapers:\n  - "{A}"\n  - {B}\nolder:\n  - {C}\n',
    "toml": f'[reading]\npapers = [\n  "{A}",\n  "{B}",\n  "{C}",\n]\n',
    "python": f'IDS = ["arXiv:{A}", "arXiv:{B}"]\nimport sys\nfetch("{ABS}/{C}")\n',
    "broken bibtex in markdown": f"# Papers\nCite us:\n```\n@misc{{us,\n  eprint = {{{A}}}\n```\n"
    f"- [a]({ABS}/{B})\n- {C}\n",
    "markdown after bibtex": f"@misc{{us,\n  title = {{A long survey of very many things}},\n  eprint = {{{A}}}\n}}\n\n"
    f"- [a]({ABS}/{B})\n- {C}\n",
    "template": f"Add `[Title]({ABS}/xxxx.xxxxx)` or arXiv:1234.56789 or {ABS}/2401.XXXXX.\n\n"
    f"- [a]({ABS}/{A}),[b]({ABS}/{B})[c]({ABS}/{C})\n",
    "tasks": f"## To read\n- [ ] {A}: One\n  * [X] `{B}` - https://example.org/code\n1. [ ] {C}\n- [ ] misc\n",
    "figures": f"# Notes\n100,000 runs of arXiv:{A}\n2012.05 was arXiv:{B}\nLEARNING\nloss 1411.7031\n{C}\n",
    "org": f"[[{ABS}/{A}][One]]\n* TODO {B}\n:PROPERTIES:\n:END:\n#+BEGIN_SRC\n** [[arxiv:{C}]]\n",
    "rest": f"Papers\n~~~~~~\n\n.. toctree::\n   :maxdepth: 2\n\n   intro\n\n* `One <{ABS}/{A}>`_\n* :arxiv:`{B}`\n\n"
    f".. _three: {ABS}/{C}\n",
    "numbered rest": f"Papers\n======\n\n#. `One <{ABS}/{A}>`_\n#. `Two <{ABS}/{B}>`_\n#. {C}\n",
    "only numbered rest": f"#. `One <{ABS}/{A}>`_\n#. `Two <{ABS}/{B}>`_\n#. arXiv:{C}\n",
    "tags": f"Notes\n#1 {ABS}/{A}\n#vision arXiv:{B}\n#+ROAM_KEY: {ABS}/{C}\n#{ABS}/2402.99999\n#hep-th/9802001\n",
    "finished tasks": f"- [ ] {A}\n- [x] ~~{B}~~\n- [x] ~~{ABS}/{C}~~\n",
    "tex that may break": f"\\bibitem{{a}} arXiv:\\allowbreak {A}\n\\bibitem{{b}} arXiv:\\allowbreak{{}}{B}\n"
    f"\\eprint{{{C}}}\n",
    **{
        f"broken bibtex in {block}": f"# Papers\n{block}\n@misc{{us,\n  year = 2024\n\n- {A}\n- [b]({ABS}/{B})\n- {C}\n"
        for block in ("<pre>", "~~~bibtex", "#+BEGIN_SRC bibtex")
    },
    "short rest": f"Papers\n~~~~~~\n{ABS}/{A}\n..\n{ABS}/{B}\n{ABS}/{C}\n",
    "revtex": "\\begin{thebibliography}{2}%\n\\makeatletter\n\\providecommand \\Eprint [0]{\\href }%\n"
    f"\\bibitem{{a}}\\Eprint {{{ABS}/{A}}}\n  {{arXiv:{A} [cs]}}\n"
    f"\\bibitem{{b}}\\showeprint[arxiv]{{{B}}}\n\\eprint{{{C}}}\n",
    "biblatex": f"\\entry{{a}}{{misc}}{{}}\n \\verb{{eprint}}\n \\verb {A}\n \\endverb\n"
    f" \\verb {B}\n \\verb {C}\n\\endentry\n",
    "references that line up": f"A. Quorin, One, arXiv:{A}, 2024\nB. Tavik, Two, arXiv:{B}, 2007\n"
    f"C. Moxel, D. Lenner, Three, {C}, 1998",
    "references after tabs": f"1\tA. Quorin, One, arXiv:{A} (2024)\n2\t{ABS}/{B}\n3\t{C}\n",
    "references in brackets": f"[1] A. Quorin, One, JHEP 01 (2024) 1 [{A}].\n"
    f"[2] B. Tavik, Two [{B}].\n[3] Three [{C}].\n",
    "wrapped references": "A. Quorin, One, arXiv:2401.\n00001 (2024).\nB. Tavik. Two. URL https://arxiv.org/abs/0704.\n0010.\n"
    "C. Moxel, Three, arXiv:hep-\nth/9802116.\nD. Lenner, Four, doi:10.1109/X.\n2016.2577031.\narXiv:hep-th\n",
    "references with a category": f"Quorin. One. arXiv [cs.CL] {A} (2024).\nTavik. Two. arXiv [hep-ph], {B}, p. 1\n"
    f"Moxel. Three. arXiv [hep-th] {C} (1998).\n",
    "titles then ids": f"One, and more - {A}\nTwo ({B})\nThree: {C}\n",
    "ids between commas": f"- One, {A}, 2024\n- Two, and more [{B}]\n- Three, {C}\n",
    "pasted": f"Mine\nand\nyours\n-\u00a0[\u00a0]\u00a0{A}\n\x1b[31m- {B}\x1b[0m\n- [Three]({ABS}/{C})\n",
    "titles over links": f"seq2seq\n{ABS}/{A}\n\nResNet\n{ABS}/{B}\n\nmisc\n{ABS}/{C}\n",
    "headings in a plain list": f"Vision:\n{A}\n2024-01-15\n{B}\nTransformers\n{C}\n",
    "headings and comments": f"# Papers\n## arXiv:{A} One\n{B}\n# 2402.99999\n## 2402.99998 withdrawn\n{C}\n",
    "two links on a line": f"{ABS}/{A} and its sequel {ABS}/{B}  # not arXiv:2402.99999\n{C}\n",
    "joined links": f"{ABS}/{A},{ABS}/{B};{ABS}/{C}\n",
    "links joined in Chinese": f"{ABS}/{A}\u3001{ABS}/{B}\n{C}\n",
    "links in angle brackets": f"<{ABS}/{A}><{ABS}/{B}>\n{C}\n",
    "part of a page": f"<p>arXiv:&nbsp;{A}</p>\n<p>arXiv:{B}</p>\n<p>{ABS}/{C}</p>\n",
    "chat": f"[10:01] ana: see <{ABS}/{A}|this>, please\n[10:02] bo: ok\n[10:03] bo: {ABS}/{B}, {ABS}/{C}\n",
    "comment": f"<!-- toc -->\n<sub>Mine</sub>\n\n| a | b |\n|-|-|\n| One | {A} |\n| Two | {B} |\n\n> {C}\n",
}


@pytest.mark.parametrize("name", TEXTS)
def test_every_paper_and_no_failure(name):
    found = [paper for paper in read(TEXTS[name]) if paper != OUT]
    assert list(dict.fromkeys(found)) == [A, B, C]


def test_markup_is_no_row():
    assert read(TEXTS["biblatex"]) == [A, B, C]


def test_a_mistyped_link_is_a_failure():
    assert read(f"Some prose.\nSee {ABS}/2401.001 and arXiv:{A}.\nMore prose.\n") == [BAD, A]


def test_a_category_may_stand_among_prose():
    assert read(f"Mine\narxiv:cs.AI\n- [One]({ABS}/{A})\n") == [Category("cs.AI"), A]


def test_a_page_whose_tags_are_never_closed():
    ids = [f"2401.{serial:05}" for serial in range(1, 1001)]
    assert read("<html>" + "".join(f'<div><b><a href="{ABS}/{paper}">x</a></i>' for paper in ids)) == ids
