import re
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirror_spider.catalog.words import fold, match_expression

SPELLINGS = [
    (
        "schrodinger",
        "Schrödinger",
        r"Schr\"odinger",
        r"Schr\"{o}dinger",
        r"SCHR{\"O}DINGER",
        "Schro\u0308dinger",
    ),
    ("erdos", "Erdős", r"Erd\H{o}s", r"Erd{\H o}s"),
    ("cech", "Čech", r"\v{C}ech", r"\v Cech"),
    ("lojasiewicz", "Łojasiewicz", r"{\L}ojasiewicz", r"\L ojasiewicz"),
    ("martinez", "Martínez", r"Mart\'{\i}nez", r"Mart\'\i nez"),
    ("gauss", "Gauß", r"Gau{\ss}"),
    ("angstrom", "Ångström", r"\AA ngstr\"om"),
    ("moller", "Møller", r"M{\o}ller"),
    ("francois", "François", r"Fran\c{c}ois"),
]


@pytest.mark.parametrize("spellings", SPELLINGS, ids=lambda spellings: spellings[0])
def test_accents_tex_and_case_do_not_matter(spellings):
    assert {fold(spelling) for spelling in spellings} == {spellings[0]}


def test_a_tex_command_is_not_taken_for_an_accent():
    assert re.findall(r"\w+", fold(r"\beta\cdot\vec{x} \omega \ldots \textit{in vivo}")) == [
        *("beta", "cdot", "vec", "x", "omega", "ldots", "in", "vivo")
    ]


FORMULAS = [
    ("MoS2", "mos2", "MoS₂", "MoS_2", "MoS$_2$", r"$\mathrm{MoS}_{2}$", r"MoS\textsubscript{2}"),
    ("Teff", "T$_{eff}$", "T<sub>eff</sub>", "<i>T</i><SUB>eff</SUB>", "<em><b>T</b></em><sub>eff"),
    ("CO2", "CO<sub>2</sub>", "CO$_2$", r"${\rm CO}_{\text{2}}$", r"\ce{CO2}"),
    ("Bi2Se3", "Bi$_2$Se$_3$", "Bi₂Se₃"),
    ("13CO", "$^{13}$CO", "¹³CO", "<sup>13</sup>CO"),
    ("high-Tc", "high-$T_c$", r"High-T$_{\rm c}$"),
    ("ΛCDM", r"$\Lambda$CDM", r"{\Lambda}CDM", "LambdaCDM", "lambdacdm", "Lambda-CDM"),
    ("Lyman-α", r"Lyman-$\alpha$", r"Lyman $\alpha$", "Lyman alpha", "Lymanα"),  # noqa: RUF001
    ("Hβ", r"H$\beta$", "Hbeta", "H-beta", r"H$_\beta$"),
    ("ε-net", "ϵ-net", r"$\varepsilon$-net", "epsilon-net"),
    ("µm", "μm", r"$\upmu$m"),
    ("AlphaFold", "alphafold", "ALPHAFOLD"),
    ("alphabet",),
]


def test_every_spelling_of_a_formula_finds_the_others_and_no_other_formula():
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE words USING fts5(title, spelt UNINDEXED)")
        db.executemany("INSERT INTO words VALUES (?, ?)", [(fold(t), t) for same in FORMULAS for t in same])
        for same in FORMULAS:
            for query in same:
                rows = db.execute("SELECT spelt FROM words WHERE words MATCH ?", [match_expression(query)])
                assert {spelt for (spelt,) in rows} == set(same), query


@given(st.lists(st.sampled_from([*'"*()^:-+,{}\\\0 ', "AND", "NOT", "NEAR", "title"]) | st.text(max_size=3)))
def test_no_query_is_a_syntax_error(parts):
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE words USING fts5(title)")
    if expression := match_expression("".join(parts)):
        assert db.execute("SELECT * FROM words WHERE words MATCH ?", (expression,)).fetchall() == []
    db.close()


def test_search_finds_titles_authors_and_abstracts_best_first(library, registry):
    first = registry.papers[0]
    with library.open() as mirror:
        word = next(
            word for word in first.abstract.split() if len(word) > 7 and word not in first.title.lower()
        )
        titled = registry.add(title=f"{word} and Schr\\\"odinger's Cat, NOT Erdős")
        library.add(titled)

        def found(query):
            return [paper.arxiv for paper in mirror.search(query)]

        assert found(word)[0] == titled.arxiv and first.arxiv in found(word)
        assert found("SCHRÖDINGER erdos") == found("schrod*") == found("cat NOT") == [titled.arxiv]
        assert found('"not erdos"') == found(r"Schr\"odinger Erd\H{o}s") == [titled.arxiv]
        library.add(formula := registry.add(title=r"MoS$_2$ in $\Lambda$CDM"))
        assert [row["arxiv"] for row in library.rows("search", "MoS2", "ΛCDM")] == [formula.arxiv]
        assert found('"erdos not"') == found("erdos unheardof") == found('"(*') == []
        assert found(mirror.get(first.arxiv).authors) == found(f"arXiv:{first.arxiv}") == [first.arxiv]


def test_the_command_says_when_it_leaves_results_out(library, registry):
    library.load(*(registry.bundle(registry.add()) for _ in range(49)))
    result = library.run("search", "simulated", "author")
    assert len(result.out.splitlines()) == 50 and "give --limit" in result.err
    assert len({row["arxiv"] for row in library.rows("search", "simulated", "--limit", "60")}) == 55
    assert "at most 2,000 characters" in library.run("search", "a " * 1001, code=2).err


def test_tags_in_a_title_are_no_words_but_other_angle_brackets_keep_theirs(library, registry):
    tagged = registry.add(title="MoS<sub>2</sub> in <i>Escherichia</i> coli")
    plain = registry.add(title="Quokkas with a<b and c>d, and the mean <i>")
    library.add(tagged, plain)
    with library.open() as mirror:
        for query in ("MoS2", "MoS<sub>2</sub>", '"in Escherichia coli"'):
            assert [paper.arxiv for paper in mirror.search(query)] == [tagged.arxiv]
        assert mirror.search("Escherichia sub") == []
        for query in ('"a b and c d"', "a<b quokkas", '"mean i"'):
            assert [paper.arxiv for paper in mirror.search(query)] == [plain.arxiv]
