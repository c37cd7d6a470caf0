"""The checks on a record, and on the canonical record that a bundle shares with it."""

import hashlib
from dataclasses import replace
from typing import Any

from mirror_spider.pith.agreement import hash_mismatches
from mirror_spider.pith.documents import Document, Kind
from mirror_spider.pith.fields import Json, arxiv_or_none, dig, field, number_or_none, text_at, time_field
from mirror_spider.pith.ids import ArxivId, number_from_digest
from mirror_spider.pith.inspection import Inspection
from mirror_spider.pith.reasons import Reason, require
from mirror_spider.pith.strict_json import canonical_json, is_same_json, require_digest


def pith_number_of(canonical_record: Any) -> str:
    """The ID that a canonical record has in the plain form of JSON, which Pith states for it."""
    return number_from_digest(hashlib.sha256(canonical_json(canonical_record)).digest())


def check_identity_fields(tree: Json) -> None:
    field(tree, "pith_number", str)
    field(tree, "canonical_sha256", str)
    field(tree, "canonical_record", dict)


def check_identity(inspection: Inspection) -> tuple[str, ArxivId | None, bytes]:
    """Check that the number derives from the digest that matched. Give the ID, the arXiv id and that digest."""
    tree = inspection.tree
    canonical = tree["canonical_record"]
    found = require_digest(
        canonical, tree["canonical_sha256"], "`canonical_sha256` is not the hash of the canonical record"
    )
    inspection.checks.append("canonical record's hash")

    number, arxiv = number_from_digest(found), arxiv_of(canonical)
    require(
        number_or_none(tree["pith_number"]) == number,
        Reason.WRONG_RECORD,
        "`pith_number` does not derive from the canonical record",
    )
    inspection.check_expected(number, arxiv)
    year = text_at(canonical, "metadata", "submitted_at")[:4]
    if not tree["pith_number"].lower().startswith(f"pith:{year}:"):
        inspection.notes.append("the year in the Pith Number is not the year of submission")
    inspection.checks.append("Pith Number")
    return number, arxiv, found


def check_record(inspection: Inspection) -> Document:
    tree = inspection.tree
    check_identity_fields(tree)
    receipt = field(tree, "receipt", dict)
    key_id, signature = field(receipt, "key_id", str), field(receipt, "signature_b64", str)
    field(tree, "source", dict)
    stamp = time_field(tree, "updated_at")
    inspection.checks.append("fields")

    number, arxiv, canonical_digest = check_identity(inspection)

    key = inspection.trusted_key(key_id)
    inspection.checks.append("trusted key")
    require(
        receipt.get("canonical_sha256", tree["canonical_sha256"]) == tree["canonical_sha256"],
        Reason.DIGEST_MISMATCH,
        "the receipt is for another canonical record",
    )
    require(key.signed(canonical_digest, signature), Reason.BAD_SIGNATURE, "the receipt's signature is wrong")
    inspection.checks.append("receipt")

    require(
        is_same_json(tree["source"], tree["canonical_record"].get("source")),
        Reason.WRONG_RECORD,
        "`source` is not the canonical record's",
    )
    inspection.checks.append("source")

    record = inspection.conclude(Kind.RECORD, number, arxiv, key, stamp)
    # A mismatch does not reject the record, because the rule for these hashes is untested beyond ASCII.
    notes = [f"the {part} does not match its signed hash" for part in hash_mismatches(record)]
    return replace(record, notes=(*record.notes, *notes))


def arxiv_of(canonical: Json) -> ArxivId | None:
    source = canonical.get("source")
    arxiv = arxiv_or_none(dig(source, "id")) if dig(source, "kind") == "arxiv" else None
    version = dig(source, "version")
    return ArxivId(arxiv.paper, version) if arxiv and type(version) is int and 0 < version < 10_000 else arxiv
