// Showing a checked document. Text from a document only ever becomes a text node, and no link is taken from one:
// each is built from an identifier that was parsed.

import { arxivOf, spellArxiv } from "./ids.js";
import { dig, isObject, isText, listAt, textAt } from "./strict_json.js";

const SHOWN_AT_FIRST = 8;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  // These characters would turn the text that follows them around.
  const tame = (child) => (isText(child) ? child.replace(/[\u202a-\u202e\u2066-\u2069]/g, "\ufffd") : child);
  made.append(...children.flat().filter(Boolean).map(tame));
  return made;
}

export const paragraph = (...children) => element("p", {}, ...children);
export const aside = (...children) => element("p", { className: "quiet" }, ...children);
export const code = (text) => element("code", {}, text);
export const link = (href, text, more = {}) => element("a", { href, ...more }, text);
export const day = (time) => new Date(time).toISOString().slice(0, 10);
export const minute = (time) => `${day(time)} ${new Date(time).toISOString().slice(11, 16)} UTC`;
const tag = (text, tone = "") => element("span", { className: `tag ${tone}` }, text);

export function section(title, level, ...children) {
  const mark = level && tag(level, level === "signed" ? "" : "warn");
  return element("section", {}, element("h2", {}, `${title} `, mark), ...children);
}

/** An item may be a function, which is called only when its row comes into view. */
export function rows(items) {
  const row = (item) => element("li", {}, element("div", {}, typeof item === "function" ? item() : item));
  const list = (some) => element("ul", { className: "rows" }, some.map(row));
  const rest = items.slice(SHOWN_AT_FIRST);
  const more = rest.length && element("details", {}, element("summary", {}, `${rest.length} more`));
  if (more) more.addEventListener("toggle", () => more.append(list(rest)), { once: true });
  return element("div", {}, list(items.slice(0, SHOWN_AT_FIRST)), more);
}

/** The paper as a verified bundle gives it. */
export function paperView({ tree, name, arxiv }, isInvented) {
  const paper = dig(listAt(tree, "state", "current", "graph_snapshots").at(-1), "payload", "graph_snapshot", "paper");
  const metadata = dig(tree, "canonical_record", "metadata");
  const categories = [dig(metadata, "primary_cat"), ...listAt(metadata, "cross_cats_sorted")].filter(isText);
  const abstract = textAt(paper, "abstract_excerpt");
  const facts = {
    "Pith Number": code(tree.pith_number),
    arXiv: arxiv && spellArxiv(arxiv),
    Submitted: textAt(metadata, "submitted_at").slice(0, 10),
    Categories: categories.join(", "),
    Licence: textAt(metadata, "license"),
  };
  const elsewhere = [
    arxiv && link(`https://arxiv.org/abs/${spellArxiv(arxiv)}`, "Read on arXiv"),
    link(`https://pith.science/pith/${name}`, "See on Pith"),
  ];
  return element("article", {},
    element("h1", { dir: "auto" }, textAt(paper, "title") || "Untitled"),
    element("p", { className: "authors", dir: "auto" }, textAt(paper, "authors_text")),
    element("p", { className: "abstract", dir: "auto" }, abstract, [...abstract].length === 600 && "… (Pith keeps only the start)"),
    element("dl", { className: "facts" }, Object.entries(facts).filter(([, value]) => value).flatMap(([term, value]) => [
      element("dt", {}, term),
      element("dd", {}, value),
    ])),
    // An invented paper's id belongs to some real one.
    !isInvented && element("p", { className: "links" }, elsewhere),
  );
}

/** What the signed state says about the paper itself. */
export function noticesView({ tree }) {
  const notices = [...noticesAt(tree, "state", "current", "corrections"), ...noticesAt(tree, "state", "equivocations")];
  const content = notices.length ? rows(notices.map(describe)) : aside("The bundle lists no correction to this record.");
  return section("Notices", "signed", content);
}

// The shape of a notice is not known, so one that comes outside a list still counts, and all its text is shown.
function noticesAt(...path) {
  const value = dig(...path);
  if (Array.isArray(value)) return value;
  return value && describe(value) ? [value] : [];
}

function describe(value) {
  if (Array.isArray(value)) return value.map(describe).join("; ");
  if (!isObject(value)) return String(value);
  return Object.entries(value).map(([name, item]) => `${name}: ${describe(item)}`).join(", ");
}

/** A cited or citing paper. It gains its link when the mirror has said whether it holds the paper. */
function workView(title, paper, { pageOfHeld, isInvented }) {
  const holder = element("div", { ariaBusy: "true" }, element("bdi", {}, title), aside(`arXiv:${paper}`));
  pageOfHeld(paper).catch(() => null).then((page) => {
    if (page) holder.firstChild.replaceWith(element("span", {}, link(page, title, { dir: "auto" }), " ", tag("held", "good")));
    else if (!isInvented) holder.lastChild.replaceChildren(link(`https://arxiv.org/abs/${paper}`, `arXiv:${paper}, on arXiv`));
    holder.ariaBusy = "false";
  });
  return holder;
}

/** `pageOfHeld` gives the page of an arXiv id, or null if the mirror does not hold it. */
export function citationsView({ tree, stamp }, { withdrawalOf, ...links }) {
  const work = (about, ids, notices = []) => {
    const arxiv = ids.map(arxivOf).find(Boolean);
    if (arxiv && withdrawalOf({ arxiv })) return aside("Withdrawn from this mirror");
    const title = about.map((part) => textAt(part, "title")).find(Boolean) ?? "Untitled";
    return () => [
      arxiv ? workView(title, arxiv.paper, links) : element("bdi", {}, title),
      ...notices.map((notice) => element("p", { className: "notice" }, `Notice on this cited work: ${describe(notice)}`)),
    ];
  };
  const noticesOf = (item) => noticesAt(item, "standing_notice", "events");
  const outbound = [...tree.outbound].sort((a, b) => noticesOf(b).length - noticesOf(a).length).map((item) => {
    const [paper, cited] = [dig(item, "citation", "cited_paper"), dig(item, "citation", "cited_work")];
    const linked = textAt(item, "links", "cited_paper").split("/paper/")[1] ?? null;
    return work([paper, cited], [dig(paper, "arxiv_id"), dig(cited, "pith_arxiv_id"), linked, dig(cited, "arxiv_id")], noticesOf(item));
  });
  const inbound = tree.inbound.map((item) => dig(item, "citation", "citing_paper")).map((paper) => work([paper], [dig(paper, "arxiv_id")]));
  return [
    aside(`As of ${day(stamp)}. Pith does not sign citations: their checksums show damage, but not forgery.`),
    element("h3", {}, `Cites (${outbound.length})`),
    rows(outbound),
    element("h3", {}, `Cited by (${inbound.length})`),
    rows(inbound),
  ];
}
