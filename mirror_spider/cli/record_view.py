"""What `show` prints for people."""

import json
from typing import Any

from mirror_spider.cli.printing import say
from mirror_spider.text import counted

_VALUE_WIDTH = 700


def _row(label: str, value: object) -> None:
    say(f"{label:<15}{value}")


def show_record(record: dict[str, Any]) -> None:
    if not record["held"]:
        why = "It is withdrawn." if record["withdrawn"] else "`sync` fetches it."
        say(f"{record['target']} is not in this mirror. {why}")
    if paper := record["paper"]:
        _show_paper(paper, record)
    if queue := record["queue"]:
        _row("Queue", f"{queue['state']} {queue['detail']}")
    if paper:
        _show_notices(record["notices"], record["documents"][0]["key_id"])
        _show_citations("Cites", record["cites"])
        _show_citations("Cited by", record["cited_by"])
        if not record["cited_by_is_complete"]:
            say(
                "  Other held papers may cite it: the catalog is behind. `list --limit 0` brings it up to date."
            )
    for document in record["documents"]:
        _show_document(document)
    if paper:
        _show_provenance(record)


def _show_paper(paper: dict[str, Any], record: dict[str, Any]) -> None:
    say(paper["title"] or "(no title)")
    _row("Authors", paper["authors"])
    _row("Pith Number", paper["pith_number"])
    _row("arXiv", f"{paper['arxiv']} ({', '.join(paper['categories'])}), submitted {paper['submitted']}")
    _row("DOI", paper["doi"] or "none")
    _row("Abstract", " ".join(paper["abstract"].split()) or "none")
    if record["gone_since"]:
        _row(
            "Gone",
            f"since {record['gone_since']}: the sources no longer have it. This mirror keeps its copy.",
        )


def _work(work: dict[str, Any]) -> str:
    return "  ".join(filter(None, (work["arxiv"] or work["doi"], work["title"]))) or "(not identified)"


def _show_notices(notices: list[dict[str, Any]], key_id: str) -> None:
    if notices:
        say()
    for notice in notices:
        if notice["signed"]:
            _row("Correction", f"of this paper, signed with the key {key_id}")
        else:
            _row(
                "Notice",
                f"unsigned, and not on this paper but on a work that it cites: {_work(notice['work'])}",
            )
        if notice["content"] is not None:
            say(f"  {json.dumps(notice['content'], ensure_ascii=False)}")


def _show_citations(label: str, citations: list[dict[str, Any]]) -> None:
    say()
    held = sum(citation["held"] for citation in citations)
    _row(label, f"{counted(len(citations), 'work')}, {held:,} held (unsigned)" if citations else "none known")
    for citation in citations:
        standing = "withdrawn" if citation["withdrawn"] else "held" if citation["held"] else ""
        say(f"  {standing:<10}{_work(citation)}")


def _show_document(document: dict[str, Any]) -> None:
    say()
    signer = f", key {document['key_id']}" if document["key_id"] else ""
    verdict = f"{document['level']}, {document['date']}{signer}" if document["valid"] else "INVALID"
    say(f"{document['key']}: {verdict}")
    for check in document["passed"]:
        say(f"  ok      {check}")
    if not document["valid"]:
        say(f"  FAILED  {document['reason']}: {document['detail']}")
    for note in document["notes"]:
        say(f"  note    {note}")


def _show_provenance(record: dict[str, Any]) -> None:
    say()
    _row("First stored", record["first_stored"] or "unknown")
    answered = record["sources"]["answered"]
    _row("Last checked", f"{record['last_checked']} with {answered}" if answered else "not known")
    _row("Hinted sites", ", ".join(record["sources"]["hinted"]) or "none")
    if record["other_versions"]:
        _row(
            "Versions", ", ".join(f"{item['version'] or '?'} {item['number']}" for item in record["versions"])
        )
    histories = {
        "bundle": record["history"],
        "record": record["record_history"],
        "citation record": record["citation_record_history"],
    }
    totals = [counted(len(found), f"replaced {noun}") for noun, found in histories.items() if found]
    _row("History", ", ".join(totals) or "0 replaced bundles")
    for entry in (entry for found in histories.values() for entry in found):
        say(f"  {entry['date'] if entry['valid'] else 'INVALID: ' + entry['reason']}  {entry['key']}")


def show_differences(record: dict[str, Any]) -> None:
    say(record["paper"]["title"] if record["paper"] else record["target"])
    if not record["diff"]:
        say("This mirror has no earlier copy of it.")
    for change in record["diff"]:
        say()
        say(
            f"The {change['kind'].replace('_', ' ')} of {change['after']}, against that of {change['before']}:"
        )
        say(change["what"])
        for difference in change["fields"]:
            say(f"  {difference['field']}")
            for sign, value in (("-", difference["before"]), ("+", difference["after"])):
                if value is not None:
                    text = json.dumps(value, ensure_ascii=False)
                    say(f"    {sign} {text[:_VALUE_WIDTH]}{'…' * (len(text) > _VALUE_WIDTH)}")
