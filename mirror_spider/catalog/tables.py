"""An export as the tables `papers` and `citations`, in CSV or Parquet."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mirror_spider.catalog.csv_cells import CsvTable
from mirror_spider.catalog.descriptions import Paper, cites_total, notices, references
from mirror_spider.catalog.open_catalog import Catalog
from mirror_spider.catalog.record_rows import RecordRow
from mirror_spider.errors import UsageError
from mirror_spider.pith import Document, Kind
from mirror_spider.pith.fields import parse_time

_TEXT, _COUNT, _TIME = "string", "int64", "timestamp"
#: Each table's columns, with their types in Arrow.
_COLUMNS = {
    "papers": {
        "pith_number": _TEXT,
        "arxiv": _TEXT,
        "version": _COUNT,
        "doi": _TEXT,
        **dict.fromkeys(("title", "authors", "abstract", "categories"), _TEXT),
        "submitted": "date32",
        "status": _TEXT,
        "level": _TEXT,
        "last_checked": _TIME,
        "last_changed": _TIME,
        "corrections": _COUNT,
        "notices": _COUNT,
        **dict.fromkeys(("notices_about", "findings", "rescinded_findings"), _COUNT),
        **dict.fromkeys(("cites_total", "cited_by_total"), _COUNT),
        **dict.fromkeys(("primary_category", "license", "summary", "claims", "read_by"), _TEXT),
    },
    "citations": {
        **dict.fromkeys(("citing_arxiv", "cited_arxiv", "cited_doi", "cited_title"), _TEXT),
        "held": "bool",
        "notices": _COUNT,
        "cites_total": _COUNT,
    },
}
#: The columns of `papers` that are a `Paper`'s attributes as they are.
_FROM_PAPER = (
    *("title", "doi", "authors", "abstract", "submitted", "primary_category", "license"),
    *("summary", "read_by", "cites_total", "cited_by_total"),
)
_ROWS_IN_A_GROUP = 10_000


def require_pyarrow() -> None:
    if find_spec("pyarrow") is None:
        raise UsageError("Parquet needs pyarrow.", "Install pyarrow (the `parquet` extra), or use --as csv.")


class _ParquetTable:
    def __init__(self, path: Path, columns: Mapping[str, str]) -> None:
        import pyarrow
        import pyarrow.parquet

        def arrow_type(name: str) -> Any:
            return pyarrow.timestamp("ms", "UTC") if name == _TIME else pyarrow.type_for_alias(name)

        schema = pyarrow.schema([(name, arrow_type(kind)) for name, kind in columns.items()])
        self._writer = pyarrow.parquet.ParquetWriter(path, schema, compression="zstd")
        self._times = [name for name, kind in columns.items() if kind == _TIME]
        self._rows: list[dict[str, Any]] = []

    def write(self, values: Mapping[str, Any]) -> None:
        self._rows.append({**values, **{name: parse_time(values[name] or "") for name in self._times}})
        if len(self._rows) >= _ROWS_IN_A_GROUP:
            self._flush()

    def _flush(self) -> None:
        import pyarrow

        self._writer.write_table(pyarrow.Table.from_pylist(self._rows, self._writer.schema))
        self._rows.clear()

    def close(self) -> None:
        self._flush()
        self._writer.close()


class Tables:
    def __init__(self, folder: Path, catalog: Catalog, form: str) -> None:
        self._catalog = catalog
        self._files = ExitStack()
        # The first rows of a CSV file look like all of them, so it gets its name last.
        self._paths = {folder / f"{name}.partial": folder / f"{name}.{form}" for name in _COLUMNS}
        self._papers, self._citations = (self._open(path, form) for path in self._paths)

    def _open(self, path: Path, form: str) -> CsvTable | _ParquetTable:
        columns = _COLUMNS[path.stem]
        if form == "csv":
            return CsvTable(
                self._files.enter_context(path.open("x", encoding="utf-8", newline="")), list(columns)
            )
        table = _ParquetTable(path, columns)
        self._files.callback(table.close)
        return table

    def add_paper(self, paper: Paper, row: RecordRow) -> None:
        self._papers.write(
            {
                **row.as_json(),
                **row.notices._asdict(),
                **{name: getattr(paper, name) for name in _FROM_PAPER},
                "notices": row.notices.notices_cited,
                "categories": " ".join(paper.categories),
                "claims": "\n".join(" ".join(claim.text.split()) for claim in paper.claims) or None,
            }
        )

    def add_shared(self, document: Document) -> None:
        if document.kind != Kind.CITATION_RECORD:
            return
        is_withdrawn = self._catalog.is_withdrawn
        noticed = Counter(notice.work for notice in notices(document, is_withdrawn))
        for work in references(document, is_withdrawn):
            citation = self._catalog.citation(work)
            self._citations.write(
                {
                    "citing_arxiv": document.name,
                    "cited_arxiv": work.arxiv,
                    "cited_doi": work.doi,
                    "cited_title": citation.work.title,
                    "held": citation.number is not None,
                    "notices": noticed[work],
                    "cites_total": cites_total(document),
                }
            )

    def finish(self) -> None:
        self.close()
        for partial, path in self._paths.items():
            partial.rename(path)

    def close(self) -> None:
        self._files.close()
