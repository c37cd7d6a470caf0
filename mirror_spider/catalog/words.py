"""Text as it is indexed and searched for. The spellings of one word must give the same words in the same order.

1. Capitals, accents, and the fonts of TeX and HTML are dropped.
2. A number is a word of its own, so `MoS2`, `MoS₂`, `MoS$_2$` and `MoS<sub>2</sub>` are all `mos 2`.
3. A letter that is raised or lowered stays in its word, so `Tc` and `$T_c$` are both `tc`.
4. A Greek letter is a word of its own, which is its name, so `ΛCDM` and `$\\Lambda$CDM` are both `lambda cdm`.

After a change to `fold`, raise the number of the spelling rules in schema.sql, so that catalogs are built again.
"""

import re
import unicodedata

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS

_GREEK_NAMES = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|omicron|pi|rho|sigma|tau|upsilon|"
    "phi|chi|psi|omega"
)
_GREEK = dict(zip("αβγδεζηθικλμνξοπρστυφχψω", _GREEK_NAMES.split("|"), strict=True))

_HTML_TAG = re.compile(r"<(/?)(sub|sup|i|b|u|em|strong)>", re.IGNORECASE)
_TEX_LETTER = re.compile(r"\\(ss|aa|ae|oe|dh|dj|th|[oilj])(?![a-z]) ?", re.IGNORECASE)
_TEX_ACCENT = re.compile(r"""\\[`'^"~=.] ?|\\[uvHcdbrkt](?![A-Za-z]) ?""")
_TEX_COMMAND = re.compile(r"\\([A-Za-z]+)( ?)")
_TEX_GREEK = re.compile(rf"(?:var|up|text)?({_GREEK_NAMES})", re.IGNORECASE)
_TEX_FONT = re.compile(
    r"(?:math|text)?(?:rm|it|bf|sf|tt|sc|bb|cal|scr|frak|normal)|text(?:subscript|superscript)?|"
    r"em|emph|bm|boldsymbol|mbox|ce|ensuremath|operatorname"
)
# An underscore before a whole word is a space, as in `scikit_learn`. This and some other patterns begin with one
# set of characters, because `re` finds such a beginning several times faster.
_TEX_MARKS = re.compile(r"[_^{}$](?<![_^](?=[a-z]{2}))")
_SPELLINGS = {"aa": "a", "dh": "d", "dj": "d"}
# Letters that Unicode does not take apart into a base and an accent. A hyphen parts two words of one term.
_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"}
    | {letter: f"-{name}-" for letter, name in _GREEK.items()}
    | {"\N{INCREMENT}": "-delta-"}
)
_ACCENTS = re.compile("[\u0300-\u036f]")
_DIGITS = re.compile(r"\d\d*")
_INNER_CAPITAL = re.compile("[A-Z](?<=[a-z][A-Z])")
_NAMES_AFTER_A_SYMBOL = ("alpha", "beta", "gamma", "delta")
# Only the capitals show where such a word has two parts: `LambdaCDM`, `Halpha`.
_BEFORE_OR_AFTER_A_NAME = re.compile(
    rf"\b(?:(?:{_GREEK_NAMES}|{_GREEK_NAMES.title()})(?=[A-Z])"
    rf"|[A-Z][a-z]?(?=(?:{'|'.join(_NAMES_AFTER_A_SYMBOL)})\b))"
)
_BESIDE_A_NAME = re.compile(rf"\b({_GREEK_NAMES}) (?=[a-z])|(?<=[a-z]) ({_GREEK_NAMES})\b")
_HOLDS_A_NAME = re.compile(
    rf"\b(?!(?:{_GREEK_NAMES})\b)(?:({_GREEK_NAMES})([a-z]+)|([a-z]+?)({_GREEK_NAMES}))\b"
)
_TERM = re.compile(r'(?<!\S)"([^"]*)"(?!\S)|(\S+)')
_WORD = re.compile(r"[^\W_]+")


def fold(text: str) -> str:
    """It adds no space, so what was typed as one term stays one."""
    text = _without_tex(_without_html(text))
    # Most texts have neither, and these two tests are much quicker than the pattern.
    if _INNER_CAPITAL.search(text) or any(name in text for name in _NAMES_AFTER_A_SYMBOL):
        text = _BEFORE_OR_AFTER_A_NAME.sub(r"\g<0>-", text)
    return _DIGITS.sub(lambda digits: f"-{digits[0]}-", _in_plain_letters(text))


def _without_html(text: str) -> str:
    """Physicists write a mean as `<b>`, so a font's tag counts as one only if the text also closes it."""
    if "<" not in text:
        return text
    tags = {"sub", "sup"} | {name.lower() for slash, name in _HTML_TAG.findall(text) if slash}
    return _HTML_TAG.sub(lambda tag: "" if tag[2].lower() in tags else tag[0], text)


def _without_tex(text: str) -> str:
    if "\\" in text:
        text = _TEX_ACCENT.sub("", text)
        text = _TEX_LETTER.sub(lambda match: _SPELLINGS.get(match[1].lower(), match[1]), text)
        text = _TEX_COMMAND.sub(_command_as_text, text)
    return _TEX_MARKS.sub("", text)


def _command_as_text(command: re.Match[str]) -> str:
    name, space = command.groups()
    if _TEX_FONT.fullmatch(name):
        return ""
    greek = _TEX_GREEK.fullmatch(name)
    return f"-{greek[1] if greek else name}-{space}"


def _in_plain_letters(text: str) -> str:
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_LETTERS)


def match_expression(query: str) -> str:
    """The query for FTS5, or "" if it has no word. Only words get through, so nothing in it is syntax."""
    if len(query) > LIMITS.query_length:
        raise UsageError(f"A search takes at most {LIMITS.query_length:,} characters.", "Use fewer words.")
    terms = []
    for phrase, single in _TERM.findall(fold(query)):
        if words := " ".join(_WORD.findall(phrase or single)):
            star = "*" if single.endswith("*") else ""
            choices = " OR ".join(f'"{spelling}"{star}' for spelling in _spellings(words))
            terms.append(f"({choices})")
    return " AND ".join(dict.fromkeys(terms))


def _spellings(words: str) -> list[str]:
    """Without capitals, nothing tells `lambdacdm` from `alphabet`. So a term is sought both joined and apart."""
    joined = _BESIDE_A_NAME.sub(r"\1\2", words)
    apart = _HOLDS_A_NAME.sub(r"\1\3 \2\4", words)
    return list(dict.fromkeys([words, joined, apart]))
