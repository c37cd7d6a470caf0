"""Lists as other programs write them: bibliographies, reading lists, feeds and the replies of search services."""

import json

import pytest

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS
from mirror_spider.lists.entries import Category
from tests.lists.reading import BAD, ID, OUT, URL, A, B, C, Site, brief, entries, read, read_list, rows

OTHER = "2402.99999"
ABS = "https://arxiv.org/abs"


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
@pytest.mark.parametrize("samples", ["lists", "lists/more"])
def test_the_sample_of_each_kind(pith_data, samples, encoding, ending):
    folder = pith_data.parent / samples
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        body = (folder / name).read_bytes()
        if not name.endswith(".xlsx"):
            body = ending.join(body.decode("utf-8-sig").replace("Alba", "Zoé").splitlines()).encode(encoding)
        assert [paper for paper in read(body) if paper != OUT] == expected, name


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (f"eprint = {A}", A),
        (f'EPRINT = "arXiv:{A}v2", ArchivePrefix = "arXiv"', f"{A}v2"),
        ("eprint = {9802116}, archivePrefix = {arXiv}, primaryClass = {hep-th}", BAD),
        (f"arxivId = {{{C}}}, eprint = {{9802116}}, archivePrefix = {{arXiv}}", C),
        (f"journal = {{{{arXiv}}:{A} [cs]}}", A),
        (f"journal = {{arXiv preprint ar{{X}}iv:{A}}}", A),
        (f"journal = {{arXiv e-prints}}, eid = {{arXiv:{A}}}", A),
        (f"journal = {{ArXiv}}, volume = {{abs/{C}}}", C),
        (f"journal = {{arXiv}}, volume = {{{A}}}", A),
        (f"doi = {{10.48550/ARXIV.{A}}}", A),
        (rf"howpublished = {{Online at \url{{{ABS}/{A}}}}}", A),
        (rf"note = {{Preprint, \href{{{ABS}/{A}}}{{arXiv:~{A}}}}}", A),
        (rf"note = {{Publisher: APS \_eprint: {A}}}", A),
        (f"note = {{arXiv:{OTHER}}}, eprint = {{{A}}}, eprint = {{{A}}}", A),
        ("adsurl = {https://ui.adsabs.harvard.edu/abs/1998hep.th....2116W}", C),
        (rf"file = {{:http\://arxiv.org/pdf/{A}v2:PDF}}", f"{A}v2"),
        (f"url = {{https://example.org/}}, Bdsk-Url-2 = {{{ABS}/{A}}}", A),
        (f"preprint = {{{A}}}", A),
        (f"arxiv_url = {{{ABS}/{A}}}, code = {{{ABS}/{OTHER}}}", A),
        (f"annote = {{Free copy at {ABS}/{A}}}", A),
        (f"note = {{Extended version: {ABS}/{A}}}", A),
        (f"html = {{{ABS}/{OTHER}}}, url = {{{ABS}/{A}}}", A),
        (f"title = {{{ABS}/{OTHER}}}, cited-references = {{{ABS}/{OTHER}}}", OUT),
        (f"note = {{Text overlap with arXiv:{OTHER}}}", OUT),
        (f"note = {{Comment: 9 pages, text overlap with\n  arXiv:{OTHER}}}", OUT),
        (f"note = {{Comment: 9 pages\narXiv:{A} [cs]}}", A),
        (f"note = {{arXiv:{A}. References: Quorin, arXiv:{OTHER}}}", A),
        (f"title = {{On arXiv:{OTHER}}}, abstract = {{{ABS}/{OTHER}}}, annote = {{arXiv:{OTHER}}}", OUT),
        ("journal = {Nature}, pages = {1401.1410}", OUT),
        ("eprint = {26017442}, eprinttype = {pubmed}", OUT),
        ("eprint = {https://doi.org/10.1137/1}", OUT),
        ("eprint = {2401.001}, archivePrefix = {arXiv}", BAD),
        ("title = {Never closed, year = 2024", BAD),
        (f"title = {{No comma}}\n eprint = {{{A}}}", BAD),
    ],
)
def test_bibtex(fields, expected):
    before = f"Exported today\n@string{{j = {{J}}}}\n% @misc{{old, eprint = {{{OTHER}}}}}\n@comment{{x}}\n"
    assert read(f"{before}@Article{{key,\n {fields}\n}}\n@misc(key, eprint = {{{B}}})") == [expected, B]


def test_bibtex_rows_carry_their_key_and_text_between_entries_is_prose():
    text = f"@misc{{one:2024,\n eprint = {{{A}}}}}\nStill to add: arXiv:{B}\n@book{{two,\n title = {{A book}}}}\n"
    assert [(row.key, *brief(row.entries)) for row in rows(text)] == [
        ("one:2024", A),
        (None, B),
        ("two", OUT),
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        "title,arxiv,{0}\nb,{B},\na,,At {1}\n",
        '[{{"id": "{B}"}}, {{"id": null, "{0}": "At {1}"}}]',
        '{{"papers": [{{"id": "{B}"}}, {{"id": null, "more": [{{"{0}": "At {1}"}}]}}]}}',
        "@misc{{b, eprint = {{{B}}}}}\n@misc{{a, {0} = {{At {1}}}}}",
        "<rss><channel><item><link>{B}</link></item><item><{0}>At {1}</{0}></item></channel></rss>",
    ],
    ids=["csv", "json", "nested", "bibtex", "rss"],
)
def test_a_link_in_any_other_field_counts_but_for_titles_abstracts_and_references(pattern):
    for name in ("free_copy", "notes", "description", "extra", "url_abstract"):
        assert read(pattern.format(name, f"{ABS}/{A}", B=B)) == [B, A], name
    for name in ("short_title", "abstract", "references"):
        assert read(pattern.format(name, f"{ABS}/{A}", B=B)) == [B, OUT], name


def test_zoteros_extra_is_read_as_a_note_of_bibtex_is():
    doi = "10.1016/0550-3213(86)90552-3"
    found = entries(f'Title,Extra\na,"Publisher: APS\n_eprint: {A}"\nb,"Type: article\nDOI: {doi}"\n')
    assert (brief(found), found[1].doi) == ([A, OUT], doi)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"References: 45\narXiv: {A}", A),
        (f"Comment: cf. arXiv:{OTHER}\narXiv: {A}", A),
        (f"Free copy at {ABS}/{A}", A),
        (f"Erratum to arXiv:{OTHER}", OUT),
    ],
)
def test_in_zoteros_extra_and_csls_note_only_a_line_of_its_own_or_a_link_counts(text, expected):
    assert read(f'Title,Url,Extra\na,{ABS}/{B},\nb,,"{text}"\n') == [B, expected]
    assert read(json.dumps([{"title": "a", "URL": f"{ABS}/{B}"}, {"title": "b", "note": text}])) == [
        B,
        expected,
    ]


@pytest.mark.parametrize("field", ["content", "tldr", "review", "remarks"])
def test_a_paper_that_another_field_only_mentions_is_not_the_entrys_own(field):
    text = f"We improve on arXiv:{OTHER}."
    assert read(f"@misc{{a, eprint = {{{B}}}}}\n@misc{{b, {field} = {{{text}}}}}") == [B, OUT]
    assert read(f"arxiv,{field}\n{B},\n,{text}\n") == [B, OUT]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f'[{{"arxiv": "{A}"}}\n,\n{{"arxiv": "{B}"}}\n,\n{{"arxiv": "{C}"}}\n]', [A, B, C]),
        (f'{{"response": {{"docs": [{{"identifier": ["2024ApJ...1", "arXiv:{A}"]}}]}}}}', [A]),
        (f"title: Mine\nowner: me\npapers: [{A}, 2401.00002, 2401.00003]\n", [A, "2401.00002", "2401.00003"]),
        (f"ids = ['{A}', '2401.00002', '2401.00003']\n", [A, "2401.00002", "2401.00003"]),
        (f"Smith,{A} (withdrawn)\nLee,{B}\nWu,{C}\n", [A, B, C]),
        (f"{B}\n{A} - 2401.00003 week 1\narxiv:{A} .. 2401.00003 week 2\n", [B, BAD, BAD, A]),
        (f"{B}\n{A} - 3 lessons, {ABS}/{A}\n", [B, A]),
        ("We read\nall of these\nthis year:\n\n- arxiv:cs.DL\n", [Category("cs.DL")]),
        ("".join(f"Ef\x02cient \x03ows, arXiv:2401.{n:05}.\n" for n in (1, 2)), [A, "2401.00002"]),
    ],
    ids=["commas", "ADS", "YAML", "Python", "remark", "ranges", "dash", "category", "ligatures"],
)
def test_an_unusual_layout_loses_no_paper(body, expected):
    assert read(body) == expected


def test_indented_bibtex_is_not_searched_as_prose():
    assert read(f"% Mine\n  @misc{{a, abstract = {{{ABS}/{OTHER}}}, eprint = {{{A}}}}}") == [A]


def test_ris():
    records = [
        f"AB  - See\narXiv:{OTHER}\nUR  - https://example.org/\nUR  - {ABS}/{A}\nER  -",
        f"UR  - https://example.org/\n{ABS}/{B}\nER  - ",
        f"N1  - Comment: overlaps arXiv:{OTHER}\nDO  - 10.1000/X\nER  - ",
        f"N1  - eprint: arXiv:{C}\nER  - ",
        f"N1  - <p>Read this after\narXiv:{OTHER}</p>\nER  - ",
        "TI  - Cut",
    ]
    found = entries("Provider: Us\n\n" + "".join(f"TY  - JOUR\n{record}\n" for record in records))
    assert brief(found) == [A, B, OUT, C, OUT, BAD]
    assert (found[2].doi, found[2].where) == ("10.1000/x", f"{URL}:13")


@pytest.mark.parametrize("cited", [f"{ABS}/{OTHER}", f"arXiv:{OTHER}", "https://doi.org/10.1000/cited"])
def test_the_reference_list_in_a_note_of_scopus_is_not_the_entry(cited):
    note = f"N1  - References: Quorin, A., (1986) Phys. Rev. Lett., 56;\nTavik, B., (2013) Two, , {cited};"
    found = entries(f"TY  - JOUR\n{note}\nER  - \nTY  - JOUR\nUR  - {ABS}/{A}\nER  - \n")
    assert (brief(found), found[0].doi) == ([OUT, A], None)


@pytest.mark.parametrize(
    "text",
    [
        f"# Papers\n\nSome prose.\n\n## [A title]({ABS}/{A})\n\n> As arXiv:{B} shows, it works.",
        f"* One, two, three [[pdf](https://arxiv.org/pdf/{A}.pdf)] [[abs]({ABS}/{A})]\n* Four, five ({ABS}/{B}).",
        f"## One {ABS}/{A}\nProse\n## Two\n{ABS}/{B}",
        f"[One][1] and [two][2]\n\n[1]: {ABS}/{A}\n[2]: <{ABS}/{B}>",
        f"[![badge](https://example.org/b.svg)]({ABS}/{A})\n- arXiv:{B}",
        f'<div align="center">\n\n# Papers\n</div>\n\n- <a href="{ABS}/{A}">One</a>\n- 论文\uff1a{ABS}/{B}。',
        f"<!-- generated -->\n# Papers\n- 2012.05 [One]({ABS}/{A})\n- **{B}** Two",
        f"| title | arXiv | score |\n|---|---|---|\n| One | {A} | 1411.7031 |\n\n- Two, arXiv:{B}",
        f"| title | arXiv |\n|---|---|\n| One | {A} |\n\nAlso {ABS}/{B}, a sequel",
        f"| date | paper |\n|-|-|\n| 2012.05 | **One** [pdf]({ABS}/{A}) |\n| 1411.7031 | [Two]({ABS}/{B}) |",
        f"- [One]({ABS}/{A})\n# - [Dropped]({ABS}/{OTHER})\n```\n@misc{{x,\n eprint={{{B}}}}}\n```",
        f"A. Quorin, B. Tavik, One, arXiv:{A}, 2024.\nC. Moxel. Two. arXiv preprint arXiv:{B} (2007)",
        f"<!DOCTYPE html><script>'arXiv:{OTHER}'</script><ul><li><A HREF='{ABS}/{A}'>One<li><b>arXiv:</b>\n{B}",
        f"<html><table>\n<tr><th>n<th>arXiv\n<tr><td>1\n<td><p>{A}</p><tr><td>2<td>{B}</table><!-- {ABS}/{OTHER} -->",
        f"<table><tr><td>Mine<td><tr><td>Title<td>arXiv<td>Score<tr><td><td>{A}<td>1411.7031<tr><td>b<td>{B}</table>",
        f"# Papers\n| n | arXiv | loss |\n|-|-|-|\n|| {A} | 1411.7031 |\n\n- [Two]({ABS}/{B})",
        f'<!DOCTYPE NETSCAPE-Bookmark-file-1>\n<DL><DT><A HREF="{ABS}/{A}">One</A><DT><A HREF="{ABS}/{B}">Two</A>',
    ],
)
def test_reading_lists(text):
    assert read(text) == [A, B]


def test_each_item_of_a_reading_list_is_accounted_for():
    items = [
        "A book",
        "[Paper](https://doi.org/10.1000/1)",
        f"[Typo]({ABS}/2401.001)",
        f"arXiv:{A}, arXiv:{B}",
    ]
    assert read("# Papers\nProse\n" + "".join(f"- {item}\n" for item in items)) == [OUT, OUT, BAD, A, B]


def test_a_mistyped_id_in_a_reading_list_is_a_failure_and_a_date_is_not():
    assert read(f"# Papers\n- 2401.0001 One\n- 2012.05 News\n- {A} Two\n") == [BAD, OUT, A]


def test_links_in_a_tables_abstracts_do_not_make_it_markdown():
    assert read(f"id|abstract\n{A}|[x]({ABS}/{OTHER})\n{B}|x") == [A, B]
    with pytest.raises(UsageError, match="columns are: year, abstract"):
        read(f"year,abstract\n2020,See arXiv:{OTHER}\n")
    assert read(f'Nummer,abstract\n{A},"See [this]({ABS}/{OTHER})"\n{B},"Two\n- [x]({ABS}/{OTHER})"') == [
        A,
        B,
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'<feed><id>{ABS}/{OTHER}</id><entry><id>tag:1</id><link href="{ABS}/{A}v2"/></entry></feed>', [A]),
        (
            f"<rdf:RDF><channel><link>{ABS}/{OTHER}</link></channel><item><link>{ABS}/{C}</link></item></rdf:RDF>",
            [C],
        ),
        (f"<rss><channel><item/><item><guid>oai:arXiv.org:{A}v1</guid></item></channel></rss>", [OUT, A]),
        (
            f"<OAI-PMH><ListIdentifiers><header><identifier>oai:arXiv.org:{A}</identifier></header>",
            [A, BAD],
        ),
        ("<feed><title>Nothing new</title></feed>", []),
        ('<OAI-PMH><error code="noRecordsMatch"/></OAI-PMH>', []),
    ],
)
def test_feeds(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "<rss><channel><title>Cut",
        '<OAI-PMH><error code="badArgument"/></OAI-PMH>',
        "<OAI-PMH><ListSets/></OAI-PMH>",
        f'<rdf:RDF><bib:Article rdf:about="{ABS}/{A}"/></rdf:RDF>',
        "<feed><entry><id>http://arxiv.org/api/errors#incorrect_id_format_for_1234.12345</id></entry></feed>",
    ],
)
def test_an_error_is_no_empty_feed(text):
    with pytest.raises(UsageError):
        read(text)


@pytest.mark.parametrize(
    "url", ["https://rss.arxiv.org/rss/cs.AI", f"http://export.arxiv.org/api/query?id_list={A}"]
)
def test_arxivs_feeds_are_lists_to_download(url):
    site = Site({url: f"<feed><entry><id>{ABS}/{B}</id></entry></feed>"})
    assert brief(read_list(url, column=None, download=site)) == [B]


@pytest.mark.parametrize(
    "value",
    [
        {
            "data": [
                {"contexts": [f"arXiv:{OTHER}"], "citedPaper": {"externalIds": {"ArXiv": x}}} for x in (A, B)
            ]
        },
        [
            {"id": "x1", "note": f"Publisher: APS\narXiv:{A} [cs]"},
            {"id": "x2", "container-title": f"arXiv:{B}"},
        ],
        {"hits": {"hits": [{"id": "1", "metadata": {"arxiv_eprints": [{"value": x}]}} for x in (A, B)]}},
        {"response": {"docs": [{"bibcode": "2024arXiv240100001Q"}, {"bibcode": "2007arXiv0704.0010M"}]}},
        [{"rel": 1411.7031, "locations": [{"pdf_url": None}, {"pdf_url": f"{ABS}/{x}"}]} for x in (A, B)],
        [{"id": A, "authors": [{"url": f"{ABS}/{OTHER}"}]}, {"id": B}],
        {"citingPaperInfo": {"openAccessPdf": {"url": f"{ABS}/{OTHER}"}}, "data": [{"id": A}, {"id": B}]},
        {"eprints": [{"id": A}, {"id": B}]},
        {"first": {"id": A}, "second": {"id": B}},
    ],
)
def test_replies_of_search_services(value):
    assert read(json.dumps(value)) == [A, B]


@pytest.mark.parametrize("name", ["relevance_score", "x"])
def test_numbers_are_not_ids_where_rows_name_papers_elsewhere(name):
    assert read(f"{name},url\n1411.7031,{ABS}/{A}\n1207.5518,https://example.org/\n") == [A, OUT]
    with pytest.raises(UsageError, match="no ids"):
        read(f"{name},doi\n1411.7031,10.1000/1\n1905.2249,10.1000/2\n")


def test_ids_beside_publishers_dois_are_still_found():
    assert read(f"Nummer,url\n{A},{ABS}/{A}\n{B},{ABS}/{OTHER}\n{B},\n") == [A, B, B]
    assert read(f"Nummer,doi\n{A},10.1000/1\n{B},10.1000/2\n") == [A, B]


@pytest.mark.parametrize("name", ["Publication", "Wo"])
def test_a_few_preprints_among_journals(name):
    assert read(f"Title,{name}\na,Nature\nb,Cell\nc,arXiv preprint {C}\n") == [OUT, OUT, C]
    assert read(f"Title,{name}\na,Nature\nb,At {ABS}/{A} (preprint)\n") == [OUT, A]


def test_a_few_journals_among_preprints():
    text = f"Title,Publication\na,arXiv preprint arXiv:{A}\nb,TMLR\nc,arXiv preprint {C}\n"
    assert read(text) == [A, OUT, C]


def test_addresses_joined_with_bars():
    journal = "b,https://doi.org/10.1000/1\n" * 2 * LIMITS.sample_rows
    text = f"title,locations.landing_page_url\n{journal}a,https://doi.org/10.1000/2|{ABS}/{A}\n"
    assert read(text)[-1] == A


def test_endnotes_own_format_is_refused():
    with pytest.raises(UsageError, match="Export RIS"):
        read(f"%0 Journal Article\n%X Better than arXiv:{OTHER}\n%U {ABS}/{A}\n")


def test_categories_are_named_only_by_a_line_of_their_own():
    names = ["all", "cs", "cs.AI", "hep-th", "cond-mat.str-el", "CS.ai", "+new.AB"]
    assert read("".join(f"arXiv:{name}\n" for name in names)) == [*map(Category, names)]
    assert read(f"title,arxiv\na,arXiv:hep-th\nb,{A}\n") == [BAD, A]


def test_rows_keep_their_place_and_cells():
    first, second = rows(f"My list\npith_number,arxiv,title\n{ID},arXiv:{A}v2,'=a\n\n,,b\n")
    assert (first.number, first.text, first.cells) == (3, ID, [ID, f"arXiv:{A}v2", "'=a"])
    assert (second.number, second.text, second.header) == (5, "b", ["pith_number", "arxiv", "title"])
    assert rows(f'{{"id": "{A}", "versions": []}}')[0].record == {"id": A, "versions": []}
