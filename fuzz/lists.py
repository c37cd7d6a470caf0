"""Any bytes give entries or `UsageError`. The first byte chooses `--column` and compression."""

import gzip
import io
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
from typing import BinaryIO

import atheris
from harness import run

with atheris.instrument_imports(include=["mirror_spider"]):
    from mirror_spider.errors import UsageError
    from mirror_spider.lists.entries import Category, Month, NamedPaper, Unreadable
    from mirror_spider.lists.lists import read_rows

COLUMNS = (None, None, "id", "2")
EXAMPLES = [
    b"My list\r\n# a comment\r\n2401.00001\r\n- hep-th/9802116 Title\r\narxiv:2412\r\n704.001\r\n",
    b"arxiv:2412.00001..2412.00003\n2401.00001, 2401.00002\npith:DSN7CWML\n10.1000/182\n",
    b'sep=;\ntitle;id;Extra\n"a\nb";2401,00001;\nCaf\xe9;;arXiv: 1904.01631\n',
    b"| name | ref |\n|---|---|\n| a | https://arxiv.org/abs/2401.00001 |\n",
    "pith\tdoi\nDSN7CWMLJYUVK2HBKYVACSSFO5\t10.1000/182\n".encode("utf-16"),
    b'{"id":"0704.0001","doi":null}\n{"ids":{"arxiv":2401.10000}}\n',
    b'{"n":1,"data":{"papers":[{"id":"2401.00001"},"2401.00002"],"x":{"0":"2401.00003"}}}',
    b'[["id","n"],[2401.00001,1]]',
    b"<?xml version='1.0'?><urlset><url><loc>http://a.invalid/paper/2401.00001</loc></url></urlset>",
    b"<sitemapindex><sitemap><loc>http://a.invalid/b.xml</loc></sitemap></sitemapindex>",
    b"<!DOCTYPE a [<!ENTITY b 'c'>]><urlset>&b;</urlset>",
    b"@article{a,\n journal = {arXiv preprint arXiv:2401.00001},\n url = {\\url{arxiv.org/abs/0704.0010}}\n}",
    b"TY  - JOUR\nUR  - https://arxiv.org/abs/2401.00001\nER  - \n",
    b"# Papers\n- [a](https://huggingface.co/papers/2401.00001)\n\n| id |\n|-|\n| 2007arXiv0704.0010M |",
    b"<html><li><a href='https://arxiv.org/abs/2401.00001'>a</a><table><tr><td>0704.0010",
    b"<feed><entry><id>oai:arXiv.org:2401.00001v2</id><link href='x'/></entry></feed>",
    gzip.compress(b"2401.00001\n", mtime=0),
]


def check(data: bytes) -> None:
    options, body = int.from_bytes(data[:1]), data[1:]
    if options & 4:
        body = gzip.compress(body, mtime=0)[: -9 if options & 8 else None]

    def download(url: str, parent: str | None) -> AbstractContextManager[BinaryIO]:
        assert url.lower().startswith(("http://", "https://"))
        return nullcontext(io.BytesIO(body))

    rows = read_rows("http://lists.invalid/list", column=COLUMNS[options & 3], download=download)
    entries = (entry for row in rows for entry in row.entries)
    with suppress(UsageError):
        for entry in islice(entries, 300):
            if not isinstance(entry, Month | Category):
                assert entry.where.isprintable()
                assert isinstance(entry, NamedPaper) or entry.text.isprintable()
                assert not isinstance(entry, Unreadable) or entry.message.isprintable()


if __name__ == "__main__":
    run(check, [b"\0" + example for example in EXAMPLES])
