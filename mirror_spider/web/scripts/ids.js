// Pith Numbers, arXiv ids, and the ways in which readers type them. It must agree with web/typed.py.
// An identifier that is returned is safe inside a path.

import { isText } from "./strict_json.js";

const NEW_ARXIV = /^(\d\d(?:0[1-9]|1[0-2]))\.(\d{4,5})(?:v([1-9]\d{0,3}))?$/i;
const OLD_ARXIV =
  /^([a-z]{2,8}|[a-z]{1,8}-[a-z]{2,8})(?:\.[a-z-]{2,20})?\/(\d\d(?:0[1-9]|1[0-2])\d{3})(?:v([1-9]\d{0,3}))?$/i;
const ARXIV_IN_TEXT = String.raw`(\d{4}\.\d+(?:v\d+)?|[a-z][a-z.-]*/\d{7}(?:v\d+)?)`;
// Sites that name papers by their arXiv ids.
const SITES = String.raw`(?:arxiv|ar5iv|alphaxiv|semanticscholar)\.org|(?:arxiv-vanity|scirate|emergentmind)\.com|papers\.cool|inspirehep\.net|adsabs\.harvard\.edu|xxx\.lanl\.gov`;
// ADS's bibcodes have 19 characters: `2019arXiv190401631T`, `1998hep.th....2116W`.
const BIBCODE = /(?:^|\/abs\/)(?=[\w.]{19}(?:\/|$))\d\d(\d\d)(?:arxiv(\d{4})\.?|((?:astro|cond|gr|hep|math|nucl|quant)\.[a-z]{2,3}|math|cs|nlin|physics)\.*)(\d{4,5})[a-z.](?:\/|$)/i;
const ARXIV_FORMS = [
  String.raw`^(?:(?:arxiv preprint )?arxiv(?: ?: ?| )|(?:pmh:)?oai:arxiv\.org:|abs/)?${ARXIV_IN_TEXT}(?: (v\d+))?(?: ?\[[a-z.-]+\])?$`,
  String.raw`(?:^|^doi:? ?|doi\.org/)10\.48550/arxiv\.${ARXIV_IN_TEXT}/?$`,
  String.raw`/api/pith-number/resolve\?(?:.*&)?arxiv=${ARXIV_IN_TEXT}(?:&|$)`,
  String.raw`(?:arxiv\.org/(?:abs|pdf|html|ps|format|src|e-print|ftp/arxiv/papers/\d+)|/papers?|/p|/pith)/${ARXIV_IN_TEXT}(?:\.pdf)?(?:[/?#]|$)`,
  String.raw`^(?:https?://)?(?:[\w-]+\.)*(?:${SITES})/(?:[^?#]*?[/:])??${ARXIV_IN_TEXT}(?:\.pdf)?(?:[/?#]|$)`,
].map((form) => new RegExp(form, "i"));
const NUMBER_IN_TEXT = "(?:pith: ?(?:\\d{4}:)?)?([A-Z2-7]{26}|[A-Z2-7]{16}|[A-Z2-7]{12}|[A-Z2-7]{8})";
const NUMBER_FORMS = [
  `^${NUMBER_IN_TEXT}$`,
  String.raw`(?:/pith|/api/pith-number|pith\.science/paper)/${NUMBER_IN_TEXT}(?:\.json)?(?:[/?#]|$)`,
].map((form) => new RegExp(form, "i"));

/** The 26-character ID of a Pith Number, or null. */
export function numberOf(text) {
  return (isText(text) && /^(?:pith:(?:\d{4}:)?)?([A-Z2-7]{26})$/i.exec(text)?.[1].toUpperCase()) || null;
}

export function numberFromDigest(digest) {
  const bits = Array.from(digest, (byte) => byte.toString(2).padStart(8, "0")).join("");
  return bits.slice(0, 130).replace(/.{5}/g, (five) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[parseInt(five, 2)]);
}

/** `{paper, version}`, in which the version may be null; or null. */
export function arxivOf(text) {
  const bare = isText(text) ? text.replace(/^arxiv:/i, "") : "";
  let match = NEW_ARXIV.exec(bare);
  if (match && match[1] >= "0704" && match[2].length === (match[1] >= "1501" ? 5 : 4)) {
    return { paper: `${match[1]}.${match[2]}`, version: Number(match[3]) || null };
  }
  match = OLD_ARXIV.exec(bare);
  return match && { paper: `${match[1].toLowerCase()}/${match[2]}`, version: Number(match[3]) || null };
}

export const spellArxiv = ({ paper, version }) => (version ? `${paper}v${version}` : paper);

function withoutPunctuation(text) {
  const rest = text.replace(/^["'`\u201c\u2018\u201e\u00ab<([ ]+/, "");
  // In `1904.01631 [cs.DC]`, the bracket is a part of the identifier.
  const closing = `"'\`\u201d\u2019\u201c\u00bb>).,;:!? ${rest.includes("[") ? "" : "]"}`;
  return rest.slice(0, rest.split("").findLastIndex((character) => !closing.includes(character)) + 1);
}

/** Without the address of one of our pages, and without the punctuation of a sentence around it. */
function bare(typed) {
  const text = withoutPunctuation(
    typed
      .slice(0, 2048)
      .normalize("NFKC")
      .replace(/[\u2010\u2011\u2013\u2212]/g, "-")
      .replace(/[\ufeff\u200b\u200e\u200f\u2060\u00ad]/g, "")
      .trim(),
  );
  const address = /^\S*\/(?:record\.html\?id|search\/?\?q)=([^&#]*)/.exec(text);
  return address ? withoutPunctuation(new URLSearchParams(`id=${address[1]}`).get("id")) : text;
}

/** Why text is no identifier, by the page's list of patterns and reasons. Undefined if it does not look like one. */
export function mistakeIn(typed, mistakes) {
  return mistakes.find(([pattern]) => new RegExp(`^(?:${pattern})`).test(bare(typed)))?.[1];
}

function fromBibcode(text) {
  const [, year, month, archive, serial] = BIBCODE.exec(text) ?? [];
  if (!serial) return null;
  return arxivOf(month ? `${month}.${serial}` : `${archive.replace(".", "-")}/${year}${serial.padStart(5, "0")}`);
}

/** `{arxiv}`, or `{number}` with a whole ID or its first characters. Null for what names no paper. */
export function parseSeed(typed) {
  const text = bare(typed).replace(/%([2-7][0-9a-f])/gi, (_, code) => String.fromCharCode(parseInt(code, 16)));
  const firstMatch = (forms) => forms.map((form) => form.exec(text)).find(Boolean);
  const cited = firstMatch(ARXIV_FORMS);
  const arxiv = cited ? arxivOf(cited[1] + (cited[2] ?? "")) : fromBibcode(text);
  if (arxiv) return { arxiv };
  const number = firstMatch(NUMBER_FORMS)?.[1].toUpperCase();
  return number ? { number } : null;
}
