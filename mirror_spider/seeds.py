"""The ways to name one paper: Pith Numbers, arXiv ids, DOIs and URLs. Nothing here is fetched."""

import re
import unicodedata
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS
from mirror_spider.pith.ids import ARCHIVES, BadIdentifier, parse_arxiv, parse_number, serial_width
from mirror_spider.text import printable
from mirror_spider.urls import is_form, is_on, site_of

_FLAGS = re.ASCII | re.IGNORECASE
_TYPOGRAPHY = str.maketrans("\u2010\u2011\u2013\u2212", "----", "\ufeff\u200b\u200e\u200f\u2060\u00ad")

_NUMBER = re.compile(r"(?:pith: ?(?:\d{4}:)?)?([A-Z2-7]{26}|[A-Z2-7]{16}|[A-Z2-7]{12}|[A-Z2-7]{8})", _FLAGS)
# The id as citations and catalogues print it: `arXiv: 1904.01631v2 [cs.CL]`, `oai:arXiv.org:1904.01631`.
_CITED_ARXIV = re.compile(
    r"(?:arxiv preprint )?(?:arxiv(?: ?: ?| )|(?:pmh:)?oai:arxiv\.org:|abs/)?"
    r"(\S+)(?: (v\d+))?(?: ?\[[a-z.-]+\])?",
    _FLAGS,
)
# ADS's bibcodes have 19 characters: `2019arXiv190401631T`, `2007arXiv0704.0010M`, `1998hep.th....2116W`.
_BIBCODE = re.compile(
    rf"\d\d(\d\d)(?:arxiv(\d{{4}})\.?|({ARCHIVES.replace('-', '[.]')})\.*)(\d{{4,5}})[a-z.]",
    _FLAGS,
)
_DOI = re.compile(r"(?:doi(?:: ?| ))?(10\.\d{4,9})/(\S+)", _FLAGS)
_ARXIV_REGISTRANT = "10.48550"
_OTHER_IDENTIFIER = re.compile(
    r"(?:pmid|pmcid|isbn|issn|hdl|urn|oai|ssrn|corpusid)(?:: ?\S+| [\dx-]+)|pmc\d+|hal-\d+(?:v\d+)?"
    r"|(?:19|20)\d\d[a-z][\w&.]{12}\d[a-z.]",
    _FLAGS,
)
_DECIMAL = re.compile(r"(?:arxiv:)?(\d?\d(?:0[1-9]|1[0-2]))[.,](\d{1,5})(?:v\d+)?", _FLAGS)
_REFORMATTED = re.compile(r"\d[., ']\d{3}[.,]\d+|\d{1,3}(?:[.,]\d{3}){2}|\d[.,]\d+e\+0?3", _FLAGS)
_SPREADSHEET_ADVICE = "Format the column as text and take the ids from their source again."

_URL = re.compile(r"[a-z][a-z0-9+.-]*://\S*", _FLAGS)
# Sites that name papers by arXiv id, and addresses that hold one of arXiv's: a proxy's, the Wayback Machine's.
_SITES = (
    r"(?:[\w-]+\.)*(?:(?:arxiv|ar5iv|alphaxiv)\.org|(?:arxiv-vanity|arxiv-sanity(?:-lite)?|scirate)\.com"
    r"|(?:emergentmind|paperswithcode)\.com|(?:huggingface|hf)\.co(?=/papers)|papers\.cool|xxx\.lanl\.gov"
    r"|adsabs\.harvard\.edu|scixplorer\.org|(?:semanticscholar\.org|inspirehep\.net)(?=\S*/arxiv[:/])"
    r"|dblp\.(?:org|uni-trier\.de)(?=\S*/corr/))"
)
_ON_SITE = re.compile(
    rf"(?:{_SITES}(?=/)|arxiv[-.]org\.[\w.-]+(?=/)|.*[/=](?:www\.)?arxiv\.org(?=/))(.*)", _FLAGS
)
_ID_IN_PATH = re.compile(
    r"(?<![\d.])(\d{4})(?:\.|(?<=abs-\d{4})-)(\d{3,}(?:v\d+)?)"
    rf"|\b({ARCHIVES})(?:\.[a-z-]+)?[/-](?:(?:papers|pdf|ps)/\d{{4}}/)?(\d{{7}}(?:v\d+)?)",
    _FLAGS,
)
_URL_WITHOUT_SCHEME = re.compile(
    rf"(?:{_SITES}|(?:[a-z0-9]+\.)*(?:doi\.org|pith\.science)|www\.[a-z0-9.-]+)(?:/\S*)?", _FLAGS
)
_ARXIV_PATH = re.compile(r"/(?:abs|pdf|html|ps|format|src|e-print)/(.+?)(?:\.pdf)?", _FLAGS)
_ARXIV_FEED = re.compile(r"/(?:rss/|atom/|api/query|oai2?$)", _FLAGS)
_RECORD_PATH = re.compile(
    r"(?:(?:/\.well-known)?/pith|/api/pith-number)/([^/.]+)"
    r"(?:(\.json)|/(?:bundle|state|graph|events)\.json|/action(?:/.*)?)?$",
    _FLAGS,
)
_PAPER = r"([a-z.-]+/\d{5}[^/]*|[^/]+)"
_PAPER_PATH = re.compile(
    rf"/paper/{_PAPER}(?:(/citation-record\.json)|/citation-record|/integrity)?$", _FLAGS
)
# These take only an arXiv id. Many sites have `/p/NAME`.
_ARXIV_ONLY_PATH = re.compile(rf"/p/{_PAPER}$|/pith/{_PAPER}/integrity\.json$", _FLAGS)
_RESOLVER_PATH = re.compile(r"/api/pith-number/resolve$", _FLAGS)


class NotCovered(BadIdentifier):
    """A well-formed identifier of something that Pith does not cover, such as a publisher's DOI."""

    def __init__(self, text: str, doi: str | None = None, why: str = "is not covered by Pith") -> None:
        super().__init__(f"{shown(text)!r} {why}. Give the paper's arXiv id or Pith Number.")
        self.doi = doi


@dataclass(frozen=True, slots=True)
class Seed:
    """`target` is a 26-character ID, `arxiv:PAPER` or `arxiv:PAPERvN`.

    A Pith URL also gives its site as `source`, credentials included, and the `kind` of document that it
    names when that is not the bundle.
    """

    target: str
    source: str | None = None
    kind: str | None = None


@dataclass(frozen=True, slots=True)
class ShortNumber:
    """The first 8, 12 or 16 characters of an ID, in upper case."""

    prefix: str


def parse_seed(text: str) -> Seed | ShortNumber:
    """What the text names, or raise `BadIdentifier`."""
    text = tidy(text)
    if len(text) > LIMITS.url_length:
        raise BadIdentifier(f"{shown(text)!r} is too long to be an identifier.")
    if _URL.fullmatch(text):
        return _from_url(text)
    if target := _arxiv_target(text):
        return Seed(target)
    if match := _NUMBER.fullmatch(text):
        return _number(match[1])
    if match := _DOI.fullmatch(text):
        return _from_doi(match, text)
    if _URL_WITHOUT_SCHEME.fullmatch(text):
        return _from_url(f"https://{text}")
    if _OTHER_IDENTIFIER.fullmatch(text):
        raise NotCovered(text)
    raise _unreadable(text, text)


def read_seed(text: str, remark: str = "") -> Seed | ShortNumber:
    """A seed from the command line, or raise `UsageError`."""
    try:
        seed = parse_seed(text)
        if isinstance(seed, Seed) and seed.source:
            site_of(seed.source)
    except (BadIdentifier, ValueError) as error:
        advice = "A seed is a Pith Number, an arXiv id or DOI, a Pith or arXiv URL, or a file or folder of documents."
        raise UsageError(f"{str(error).rstrip('.')}.{'' if '://' in text else remark}", advice) from None
    return seed


def tidy(text: str) -> str:
    """Undo what word processors and web pages do to an id: odd spaces and dashes, invisible marks."""
    if not text.isascii() and len(text) <= LIMITS.url_length:
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return text.strip()


def shown(text: str, limit: int = 200) -> str:
    """Text from a list as one short line of a report."""
    return printable(" ".join(text.split(maxsplit=limit)[:limit]), limit)


def is_never_fetched(url: str) -> bool:
    """Whether this is a page of arXiv other than its feeds, a DOI, or one of Pith's forms that write."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_arxiv_page = is_on(parts.hostname, "arxiv.org") and not _ARXIV_FEED.match(parts.path)
    return is_form(parts.path) or is_arxiv_page or is_on(parts.hostname, "doi.org")


def _arxiv_target(text: str) -> str | None:
    if len(text) == 19 and (match := _BIBCODE.fullmatch(text)):
        year, month, archive, serial = match.groups()
        text = f"{month}.{serial}" if month else f"{archive.replace('.', '-')}/{year}{serial:0>5}"
    match = _CITED_ARXIV.fullmatch(text)
    if not match:
        return None
    try:
        return f"arxiv:{parse_arxiv(match[1] + (match[2] or ''))}"
    except BadIdentifier:
        return None


def _required_arxiv(part: str, whole: str) -> str:
    if target := _arxiv_target(part):
        return target
    raise _unreadable(part, whole)


def _number(characters: str, source: str | None = None, kind: str | None = None) -> Seed | ShortNumber:
    if len(characters) < 26:
        return ShortNumber(characters.upper())
    return Seed(parse_number(characters), source, kind)


def _from_doi(match: re.Match[str], whole: str) -> Seed:
    registrant, suffix = match.groups()
    if registrant != _ARXIV_REGISTRANT:
        raise NotCovered(whole, f"{registrant}/{suffix}".lower())
    if suffix[:6].lower() != "arxiv.":
        raise BadIdentifier(f"{shown(whole)!r} is not an arXiv DOI such as 10.48550/arXiv.1904.01631.")
    return Seed(_required_arxiv(suffix[6:], whole))


def _from_url(url: str) -> Seed | ShortNumber:
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        raise BadIdentifier(f"{shown(url)!r} is not a valid URL.") from None
    if not is_web:
        raise NotCovered(url)
    if not (host := parts.hostname) or not url.isprintable():
        raise BadIdentifier(f"{shown(url)!r} is not a valid URL.")
    path = parts.path.rstrip("/")
    if is_on(host, "doi.org") and (match := _DOI.fullmatch(unquote(path).removeprefix("/"))):
        return _from_doi(match, url)
    if seed := _from_site(host, parts, url) or _from_pith_url(parts, path, url):
        return seed
    raise NotCovered(url, why="is not the address of a paper on arXiv or Pith")


def _from_site(host: str, parts: SplitResult, url: str) -> Seed | None:
    fragment = parts.fragment if parts.fragment.startswith("abs/") else ""  # ADS's older addresses
    site = _ON_SITE.match(unquote(f"{host}{parts.path}{fragment}?{parts.query}"))
    if not site:
        return None
    path, _, query = site[1].partition("?")
    if match := _ID_IN_PATH.search(path):
        return Seed(_required_arxiv(f"{match[1]}.{match[2]}" if match[1] else f"{match[3]}/{match[4]}", url))
    if target := next(filter(None, map(_arxiv_target, path.split("/"))), None):
        return Seed(target)
    if is_on(host, "arxiv.org") and (match := _ARXIV_PATH.fullmatch(path.rstrip("/"))):
        return Seed(_required_arxiv(match[1], url))
    if _ID_IN_PATH.search(query):
        raise BadIdentifier(f"{shown(url)!r} is a query, not a paper's address. Give the id that it holds.")
    return None


def _from_pith_url(parts: SplitResult, path: str, url: str) -> Seed | ShortNumber | None:
    """Any site may be a mirror, so the path alone decides. None when it is no Pith path."""
    if match := _RESOLVER_PATH.search(path):
        asked = parse_qs(parts.query).get("arxiv")
        return Seed(_required_arxiv(asked[0], url), _site(parts, match)) if asked else None
    if match := _ARXIV_ONLY_PATH.search(path):
        name = unquote(match[1] or match[2])
        if match[2] or _arxiv_target(name) or _DECIMAL.fullmatch(name):
            kind = "integrity_report" if match[2] else None
            return Seed(_required_arxiv(name, url), _site(parts, match), kind)
    if match := _RECORD_PATH.search(path):
        name = unquote(match[1])
        if number := _NUMBER.fullmatch(name):
            return _number(number[1], _site(parts, match), "record" if match[2] else None)
        if len(name) > 16 or is_on(parts.hostname, "pith.science"):
            raise BadIdentifier(f"{shown(url)!r} does not hold a Pith Number: 26 of A to Z and 2 to 7.")
    if match := _PAPER_PATH.search(path):
        name = unquote(match[1])
        kind = "citation_record" if match[2] else None
        if target := _arxiv_target(name):
            return Seed(target, _site(parts, match), kind)
        # Other sites have `/paper/deepwalk`, which would pass for a short number.
        if (number := _NUMBER.fullmatch(name)) and (name.isupper() or is_on(parts.hostname, "pith.science")):
            return _number(number[1], _site(parts, match), kind)
        if kind or _DECIMAL.fullmatch(name):
            raise _unreadable(name, url)
    return None


def _site(parts: SplitResult, pith_path: re.Match[str]) -> str:
    userinfo, at, host = parts.netloc.rpartition("@")
    prefix = parts.path[: pith_path.start()].rstrip("/")
    return f"{parts.scheme}://{userinfo}{at}{host.lower()}{prefix}"


def _unreadable(part: str, whole: str) -> BadIdentifier:
    return BadIdentifier(f"{shown(whole)!r} {_what_is_wrong(part)}")


def _what_is_wrong(text: str) -> str:
    if (match := _DECIMAL.fullmatch(text)) and (month := match[1].zfill(4)) >= "0704":
        width = serial_width(month)
        if len(match[1]) < 4 or len(match[2]) < width:
            return (
                f"is too short for an arXiv id, which has 4 digits, a dot and {width} more. "
                f"A spreadsheet probably took it for a number and dropped its zeros. {_SPREADSHEET_ADVICE}"
            )
        return f"is not an arXiv id: those of month {month} have a dot and then {width} digits."
    if _REFORMATTED.fullmatch(text):
        return f"looks like an arXiv id that a spreadsheet rewrote as a number. {_SPREADSHEET_ADVICE}"
    if re.fullmatch(rf"arxiv:(?:\d{{4}}|all|(?:{ARCHIVES})[a-z.-]*)|[\w:./-]+\d\.\.[\w:./-]+", text, _FLAGS):
        return "names many papers. Months, ranges and categories go to `backfill` or `--list`, or on a line alone."
    if re.fullmatch(r"pith:.*|[a-z0-9]{20,32}", text, _FLAGS):
        return "is not a Pith Number, whose ID is 26 characters (or 8, 12 or 16) of A to Z and 2 to 7."
    return (
        "is not a Pith Number, an arXiv id (such as 1904.01631 or hep-th/9802116), "
        "an arXiv DOI, or a Pith or arXiv URL."
    )
