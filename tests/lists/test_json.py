import json

import pytest

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS
from tests.lists.reading import BAD, OUT, URL, A, B, C, brief, entries, read

OTHER = "2402.99999"
RECORDS = [{"id": A, "title": "Café"}, {"id": B, "title": f"On {OTHER}", "references": [OTHER]}]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "value",
    [
        [A, B],
        RECORDS,
        {"count": 2, "tags": ["x"], "next": OTHER, "papers": RECORDS},
        {"result": {"ids": [A, B]}},
        {A: {"title": "a"}, B: {"title": "b"}},
        {"id": {"0": A, "1": B}, "title": {"0": "a", "1": "b"}},
        [["title", "id"], ["a", A], ["b", B]],
        [{"paperId": "ab12", "externalIds": {"ArXiv": A}}, {"externalIds": {"DOI": f"10.48550/arXiv.{B}"}}],
        [{"Nummer": A}, {"Nummer": B}],
    ],
)
def test_documents(value, indent):
    assert read(json.dumps(value, indent=indent)) == [A, B]


@pytest.mark.parametrize(
    "text",
    [
        lines(RECORDS),
        "# exported\n\n" + lines(RECORDS) + "\n# done",
        "```json\n" + json.dumps(RECORDS, indent=1) + "\n```",
        "".join(json.dumps(record, indent=2) for record in RECORDS),
        lines([["a", A], ["b", B]]),
        lines([A, B]),
        "[\n" + ",\n".join(lines([record]) for record in RECORDS) + "]",
        f'[\n  // first\n  {{"id": "{A}", "score": NaN}},\n  "{B}",\n]',
    ],
)
def test_lines_and_loose_json(text):
    assert read(text) == [A, B]


def test_one_record_with_a_field_of_any_name():
    assert read(json.dumps({"source": A, "title": "a"})) == [A]


def test_a_record_that_groups_papers_gives_all_their_links():
    papers = [{"name": "a", "url": f"https://arxiv.org/abs/{paper}"} for paper in (A, B, C)]
    topics = [{"topic": "one", "papers": papers[:2]}, {"topic": "two", "papers": papers[2:]}]
    assert read(json.dumps(topics)) == [A, B, C]


def test_one_record_is_not_mined_for_its_references():
    assert read(json.dumps({"cited": [OTHER, OTHER], "id": A})) == [A]


@pytest.mark.parametrize("form", ["[{}, {}]", '{{"id": {}}}\n{{"id": {}}}'])
def test_numbers_keep_their_text(form):
    assert read(form.format("2401.10000", "2401.1")) == ["2401.10000", BAD]


def test_values_across_the_edges_of_chunks():
    ids = [f"2401.{serial:05}" for serial in range(30_000)]
    assert read(f"[{','.join(ids)}]") == ids


def test_an_object_too_large_to_hold():
    papers = [{"id": A, "abstract": "x" * 10_000}] * 1000
    assert read(json.dumps({"papers": papers})) == [A] * 1000


def test_rows_have_line_numbers():
    found = entries(f'[\n{{"id": "{A}"}},\n\n{{\n"id": null}},\n{{"id": "704.001"}}]')
    assert brief(found) == [A, OUT, BAD]
    assert [entry.where for entry in found] == [f"{URL}:2", f"{URL}:4", f"{URL}:6"]


def test_a_field_that_first_appears_after_the_sample():
    records = [{"doi": "10.1000/1"}] * 2 * LIMITS.sample_rows + [{"doi": "10.1000/2", "arXiv": A}]
    assert read(lines(records))[-2:] == [OUT, A]


def test_column_names_a_path():
    text = lines([{"id": OTHER, "cited": {"paper": A}}, {"id": OTHER, "cited": None}])
    assert read(text, "cited.paper") == [A, OUT]
    with pytest.raises(UsageError, match=r"columns are: id, cited\.paper"):
        read(text, "other")


@pytest.mark.parametrize(
    "broken", ['{"id": "2401.0', '2401.0"}', '{"a":' * 100_000], ids=["end", "start", "deep"]
)
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_broken_line_costs_only_itself(broken, position):
    rows, expected = lines(RECORDS).splitlines(), [A, B]
    rows.insert(position, broken)
    expected.insert(position, BAD)
    assert read("\n".join(rows)) == expected


@pytest.mark.parametrize("text", [f'["{A}", 1412.6980, "{C}"]', f'{{"papers": [{{"id": "{A}"}}], "n": 1}}'])
def test_no_cut_passes_for_a_short_list(text):
    whole = read(text)
    for end in range(text.index(A) + len(A) + 2, len(text)):
        *before, last = read(text[:end])
        assert last == BAD
        assert before[0] == A
        assert [paper for paper in before if paper != BAD] == whole[: len(before) - before.count(BAD)]


@pytest.mark.parametrize(
    "rest", ['"' + "x" * 3 * LIMITS.row_chars + '"]', "[" * 100_000], ids=["long", "deep"]
)
def test_a_record_beyond_the_limits_ends_the_document(rest):
    assert read(f'["{A}", {rest}') == [A, BAD]


@pytest.mark.parametrize("text", ["[]", "{}", '{"error": "log in"}', '[{"title": "a"}]'])
def test_no_ids(text):
    with pytest.raises(UsageError, match="no ids"):
        read(text)
