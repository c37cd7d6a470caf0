"""Whether the unsigned parts of a record agree with what Pith signed.

Only a record's canonical record is signed, so anyone can edit the rest and it still verifies. There are two ways
to notice: the canonical record holds hashes of the title and the abstract, and the bundle of the same number signs
a whole description of the paper.

The headline, the claims and the verdict are not compared. Pith renews them, so an honest record can be ahead of
the bundle that a mirror holds.
"""

import hashlib
from typing import Any

from mirror_spider.pith.documents import Document, description_of, values_of
from mirror_spider.pith.fields import Json, dig, list_at, text_at

#: Pith cuts `abstract_excerpt` at 600 characters. The last of those may be a space that is then dropped.
_SHORTEST_CUT_ABSTRACT = 599

#: The fields of a paper's description that stay as they are for one version, and what each is called.
_FIXED_FIELDS = {
    "title": "title",
    "abstract_excerpt": "abstract",
    "authors_text": "authors",
    "primary_cat": "primary category",
    "cross_cats": "cross-lists",
    "license": "licence",
    "submitted_at": "date of submission",
}


def text_digest(text: str) -> str:
    """The hash that a canonical record holds for a title or an abstract."""
    return hashlib.sha256(" ".join(text.split()).lower().encode()).hexdigest()


def hash_mismatches(record: Document) -> list[str]:
    """Which of "title" and "abstract" contradict their signed hashes. A cut abstract cannot be judged."""
    tree = values_of(record)
    signed = dig(tree, "canonical_record", "metadata")
    mismatches = []
    if text_digest(text_at(tree, "paper", "title")) != dig(signed, "title_canon_sha256"):
        mismatches.append("title")
    abstract = text_at(tree, "paper", "abstract_excerpt")
    is_whole = len(abstract) < _SHORTEST_CUT_ABSTRACT
    if is_whole and text_digest(abstract) != dig(signed, "abstract_canon_sha256"):
        mismatches.append("abstract")
    return mismatches


def disagreements(record: Document, bundle: Document) -> list[str]:
    """The parts of a record, such as "abstract" or "DOI", that differ from what the bundle of its number signs.

    A part that the bundle does not state cannot disagree. A part that the record leaves out does.
    """
    tree = values_of(record)
    signed = description_of(bundle)
    descriptions = [tree.get("paper")]
    if dig(tree, "graph_snapshot", "paper") is not None:
        descriptions.append(tree["graph_snapshot"]["paper"])

    parts = []
    for name, part in _FIXED_FIELDS.items():
        if name not in signed:
            continue
        if any(_plain(dig(description, name)) != _plain(signed[name]) for description in descriptions):
            parts.append(part)
    signed_dois = _dois(values_of(bundle), "source_aliases")
    if signed_dois and _dois(tree, "aliases") != signed_dois:
        parts.append("DOI")
    return parts


def _plain(value: Any) -> Any:
    """A value without the differences that mean nothing: white space, and the order of a list."""
    if isinstance(value, str):
        return value.split()
    if isinstance(value, list):
        return sorted(map(str, value))
    return value


def _dois(tree: Json, field: str) -> set[str]:
    aliases = list_at(tree, field)
    return {text_at(alias, "alias_value").lower() for alias in aliases if dig(alias, "alias_kind") == "doi"}
