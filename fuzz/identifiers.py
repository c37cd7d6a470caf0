"""Any text gives a canonical seed or `BadIdentifier`, and survives an export."""

import io
import re
from contextlib import nullcontext

import atheris
from harness import run

with atheris.instrument_imports(include=["mirror_spider", "urllib"]):
    from mirror_spider.lists.entries import NamedPaper
    from mirror_spider.lists.export_lines import export_line
    from mirror_spider.lists.lists import read_rows
    from mirror_spider.pith.ids import BadIdentifier
    from mirror_spider.seeds import Seed, ShortNumber, parse_seed

ID = "DSN7CWMLJYUVK2HBKYVACSSFO5"
TARGET = re.compile(r"[A-Z2-7]{26}|arxiv:(\d{4}\.\d{4,5}|[a-z-]+/\d{7})(v[1-9]\d*)?", re.ASCII)
EXAMPLES = [
    f"pith:2019:{ID}",
    "pith:DSN7CWML",
    "arXiv: 1904.01631v2 [cs.CL]",
    "math.GT/9705222",
    "704.001",
    "doi:10.48550/arXiv.1904.01631",
    "https://doi.org/10.1000/182",
    "export.arxiv.org/pdf/hep-th/9802116v1.pdf?a=b#c",
    f"http://user:secret@[::1]:8000/bucket/.well-known/pith/{ID}/bundle.json",
    f"https://pith.science/pith/{ID}.json",
    f"https://pith.science/pith/{ID}/action/attest",
    "https://pith.science/paper/hep-th/9802116/citation-record.json",
    "https://pith.science/api/pith-number/resolve?arxiv=1904.01631&json=true",
    '=HYPERLINK("x"),2401.00002',
]


def check(data: bytes) -> None:
    text = data.decode(errors="surrogateescape")
    try:
        seed = parse_seed(text)
    except BadIdentifier as error:
        assert str(error).isprintable()
        seed = None
    if isinstance(seed, Seed):
        assert TARGET.fullmatch(seed.target)
        assert parse_seed(seed.target) == Seed(seed.target)
        if seed.source:
            assert parse_seed(f"{seed.source}/.well-known/pith/{ID}/bundle.json") == Seed(ID, seed.source)
    elif isinstance(seed, ShortNumber):
        assert re.fullmatch(r"[A-Z2-7]{8}([A-Z2-7]{4}){0,2}", seed.prefix)
    check_export(text, seed)


def check_export(text: str, seed: Seed | ShortNumber | None) -> None:
    line = export_line(text, text)
    assert line.isprintable()
    assert line[0] not in "=+-@"
    if isinstance(seed, Seed):
        assert read_back(line) == [Seed(ID), Seed(seed.target)]
    elif line.startswith("#"):
        assert read_back(line) == [Seed(ID)]


def read_back(line: str) -> list[Seed | ShortNumber]:
    body = io.BytesIO(f"{ID}\n{line}\n".encode())
    rows = read_rows("http://lists.invalid/list", column=None, download=lambda *_: nullcontext(body))
    entries = (entry for row in rows for entry in row.entries)
    return [entry.seed for entry in entries if isinstance(entry, NamedPaper)]


if __name__ == "__main__":
    run(check, [example.encode() for example in EXAMPLES])
