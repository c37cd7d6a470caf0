"""Requests to an OAI-PMH service for records in arXiv's format `arXivRaw`, and its replies.

A reply that is cut short, or is no list of such records, is refused whole. A fault inside one record costs
at most that record.
"""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from io import BytesIO
from typing import Any
from urllib.parse import urlencode
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import iterparse

from mirror_spider.arxiv.raw_record import read_record
from mirror_spider.ledger.papers import ArxivPaper
from mirror_spider.limits import LIMITS
from mirror_spider.pith import BadIdentifier
from mirror_spider.pith.fields import parse_time

NO_RECORDS = "noRecordsMatch"
NO_SUCH_ID = "idDoesNotExist"
#: No record of arXiv's has an earlier day of change, and arXiv refuses a list from an earlier day.
EARLIEST_DAY = "2005-09-16"

_OAI = "{http://www.openarchives.org/OAI/2.0/}"
_RAW = "{http://arxiv.org/OAI/arXivRaw/}"
_FORMAT = "arXivRaw"
_ID_PREFIX = "oai:arXiv.org:"

# arXiv sends characters that XML forbids. They may be part of the text that a number is computed from, so a
# private-use character stands in for each while the reply is parsed.
_FORBIDDEN = [*range(9), 11, 12, *range(14, 32), 0xFFFE, 0xFFFF]
_STAND_IN = {code: chr(0x10FF00 + index) for index, code in enumerate(_FORBIDDEN)}
_ORIGINAL = {stand_in: chr(code) for code, stand_in in _STAND_IN.items()}
_FORBIDDEN_CHARACTER = re.compile(f"[{''.join(_ORIGINAL.values())}]")
_STAND_IN_CHARACTER = re.compile(f"[{''.join(_ORIGINAL)}]")
_CHARACTER_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,10}));")


class BadReply(Exception):
    """The reply is cut short, or is not what was asked for."""


class OaiError(Exception):
    """The service says what is wrong. Such a reply comes with HTTP 200."""

    def __init__(self, code: str, message: str, sent: datetime | None) -> None:
        super().__init__(f"it answers {code[:40]}" + (f" ({message[:200]})" if message else ""))
        self.code = code
        #: The time of the reply, by the service's clock.
        self.sent = sent


@dataclass
class OaiPage:
    #: The time of the reply, by the service's clock.
    sent: datetime
    #: When its token expires, by the same clock.
    expires: datetime
    #: Leads to the next page. Empty on the last of several pages; None in a list of one page.
    token: str | None = None
    papers: list[ArxivPaper] = field(default_factory=list)
    #: What is wrong with each record that names no paper.
    unreadable: list[str] = field(default_factory=list)
    #: The identifier of every record, including those that are deleted or unreadable.
    identifiers: list[str] = field(default_factory=list)


def list_url(service: str, spec: str | None, since: str | None) -> str:
    if since and since <= EARLIEST_DAY:
        since = None
    return _url(service, {"verb": "ListRecords", "metadataPrefix": _FORMAT, "from": since, "set": spec})


def resume_url(service: str, token: str) -> str:
    return _url(service, {"verb": "ListRecords", "resumptionToken": token})


def record_url(service: str, paper: str) -> str:
    return _url(service, {"verb": "GetRecord", "metadataPrefix": _FORMAT, "identifier": _ID_PREFIX + paper})


def _url(service: str, arguments: dict[str, str | None]) -> str:
    return f"{service}?{urlencode({name: value for name, value in arguments.items() if value})}"


def read_page(body: bytes) -> OaiPage:
    """A reply to ListRecords or GetRecord. Raises `OaiError` or `BadReply`."""
    try:
        page = _parse(_without_forbidden_characters(body))
    except (LookupError, OverflowError, ParseError, ValueError) as error:
        raise BadReply(f"its reply is cut short, or is not OAI-PMH ({error})") from None
    # An empty list is an error in OAI-PMH, never an empty page.
    if page is None or (page.token is None and not page.identifiers):
        raise BadReply("its reply is not an OAI-PMH list of records")
    return page


def _without_forbidden_characters(body: bytes) -> bytes:
    def replace_reference(match: re.Match[str]) -> str:
        code = int(match[1], 16) if match[1] else int(match[2])
        if 0xD800 <= code <= 0xDFFF or code > 0x10FFFF:
            return "\ufffd"
        return _STAND_IN.get(code, match[0])

    text = body.decode(errors="replace")  # OAI-PMH allows only UTF-8
    text = _FORBIDDEN_CHARACTER.sub(lambda match: _STAND_IN[ord(match[0])], text)
    return _CHARACTER_REFERENCE.sub(replace_reference, text).encode()


def _parse(body: bytes) -> OaiPage | None:
    """None if the reply has no date."""
    page = None
    elements = 0
    for event, element in iterparse(BytesIO(body), events=("start", "end"), forbid_dtd=True):
        if event == "start":
            elements += 1
            if elements > LIMITS.oai_page_elements:
                raise BadReply(f"its reply has over {LIMITS.oai_page_elements:,} elements")
        elif element.tag == f"{_OAI}responseDate":
            sent = parse_time(_text(element).strip())
            if sent is None:
                raise ValueError("its responseDate is not a time")
            # This is when arXiv's tokens expire. It also serves for a service that states no expiry.
            midnight = datetime.combine(sent.date() + timedelta(days=1), time(), UTC)
            page = OaiPage(sent, expires=midnight)
        elif element.tag == f"{_OAI}error":
            code = element.get("code", "an error")
            raise OaiError(code, _text(element).strip(), page.sent if page else None)
        elif page and element.tag == f"{_OAI}record":
            _add_record(page, element)
            element.clear()
        elif page and element.tag == f"{_OAI}resumptionToken":
            _add_token(page, element)
    return page


def _add_token(page: OaiPage, element: Element) -> None:
    page.token = _text(element).strip()
    expires = parse_time(element.get("expirationDate", "").strip())  # it is optional
    if expires and expires > page.sent:
        page.expires = expires


def _add_record(page: OaiPage, record: Element) -> None:
    identifier = record.findtext(f"{_OAI}header/{_OAI}identifier", "").strip()
    page.identifiers.append(identifier)
    if record.find(f"{_OAI}header[@status='deleted']") is not None:
        return
    raw = record.find(f"{_OAI}metadata/*")
    if raw is None:
        raw = Element(_FORMAT)
    elif raw.tag != f"{_RAW}{_FORMAT}":
        raise BadReply(f"its records are not in the format {_FORMAT}")
    fields: dict[str, Any] = {child.tag.removeprefix(_RAW): _text(child) for child in raw}
    # Where the metadata is empty, the header still tells which paper it is, and where it is listed.
    if not fields.get("id", "").strip():
        fields["id"] = identifier.removeprefix(_ID_PREFIX)
    if not fields.get("categories", "").strip():
        sets = record.iterfind(f"{_OAI}header/{_OAI}setSpec")
        fields["categories"] = " ".join(_category_of(_text(spec)) for spec in sets)
        fields.pop("title", None)  # sets do not tell which category is the primary one, so compute no number
    fields["update_date"] = record.findtext(f"{_OAI}header/{_OAI}datestamp")
    fields["versions"] = [
        {"version": version.get("version"), "created": version.findtext(f"{_RAW}date")}
        for version in raw.iterfind(f"{_RAW}version")
    ]
    try:
        page.papers.append(read_record(fields))
    except BadIdentifier as error:
        page.unreadable.append(str(error))


def _category_of(spec: str) -> str:
    """`cs:cs:AI` is `cs.AI`, and `physics:hep-th` is `hep-th`. A group alone names no category."""
    return ".".join(spec.split(":")[1:])


def _text(element: Element) -> str:
    text = element.text or ""
    if text.isascii():
        return text
    return _STAND_IN_CHARACTER.sub(lambda match: _ORIGINAL[match[0]], text)
