// Showing a checked document. Text from a document only ever becomes a text node, and no link is taken from one:
// each is built from an identifier that was parsed.

import { arxivOf, spellArxiv } from "./ids.js";
import { dig, isText, listAt, textAt } from "./strict_json.js";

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

const snapshotIn = (tree) => dig(listAt(tree, "state", "current", "graph_snapshots").at(-1), "payload", "graph_snapshot");

/** The paper as a verified bundle gives it. */
export function paperView({ tree, name, arxiv }, isInvented) {
  const paper = dig(snapshotIn(tree), "paper");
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
    aside("Pith sorts the authors by first name, so this is not the paper's order."),
    element("p", { className: "abstract", dir: "auto" }, abstract, [...abstract].length === 600 && "… (Pith keeps only the start)"),
    element("dl", { className: "facts" }, Object.entries(facts).filter(([, value]) => value).flatMap(([term, value]) => [
      element("dt", {}, term),
      element("dd", {}, value),
    ])),
    // An invented paper's id belongs to some real one.
    !isInvented && element("p", { className: "links" }, elsewhere),
  );
}

/** The summary and the claims, if the bundle has any. */
export function readingView({ tree }) {
  const snapshot = snapshotIn(tree);
  const summary = textAt(snapshot, "verdict", "one_line_summary");
  const claims = listAt(snapshot, "claims", "items").map((item) => [textAt(item, "kind"), textAt(item, "text")]);
  for (const kind of ["strongest_claim", "weakest_assumption"]) {
    const text = textAt(snapshot, "verdict", kind);
    if (claims.every(([, listed]) => listed !== text)) claims.push([kind, text]);
  }
  const items = claims.filter(([, text]) => text).map(([kind, text]) => [element("bdi", {}, text), aside((kind || "claim").replaceAll("_", " "))]);
  if (!summary && !items.length) return null;
  return section("Summary and claims", "a machine's reading", summary && element("p", { dir: "auto" }, summary), rows(items));
}

// A query's parser is the one that leaves a stray `%` as it is.
const unquote = (text) => new URLSearchParams(`text=${text.replace(/[+&]/g, encodeURIComponent)}`).get("text");
function doiIn(work) {
  const written = textAt(work, "doi");
  return (written.includes("://") ? unquote(written) : written).match(/10\.\d{4,9}\/\S+/)?.[0] ?? written;
}
const idsOf = (work) => [dig(work, "arxiv_id"), doiIn(work).match(/^10\.48550\/arxiv\.(.+)/i)?.[1]];
const firstPaper = (ids) => ids.map((id) => arxivOf(id ?? null)).find(Boolean);

/** What an item of a citation record's `outbound` cites. This and `citingWorks` must agree with pith/links.py. */
export function citedWork(item) {
  const [paper, cited] = [dig(item, "citation", "cited_paper"), dig(item, "citation", "cited_work")];
  const linked = textAt(item, "links", "cited_paper").split("/paper/")[1];
  const arxiv = firstPaper([dig(paper, "arxiv_id"), dig(cited, "pith_arxiv_id"), linked, ...idsOf(cited)]);
  return { arxiv, doi: doiIn(cited), title: textAt(paper, "title") || textAt(cited, "title") };
}

/** The papers that a citation record says cite its own. */
export const citingWorks = ({ tree }) =>
  tree.inbound.map((item) => dig(item, "citation", "citing_paper")).map((paper) => ({ arxiv: firstPaper(idsOf(paper)), title: textAt(paper, "title") }));

/** Pith cuts its lists, and gives their totals apart. */
function shownOf(listed, total) {
  const isCut = typeof total === "bigint" && total > listed && total < 2 ** 31;
  return isCut ? `${listed.toLocaleString("en")} of ${total.toLocaleString("en")}` : listed.toLocaleString("en");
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
export function citationsView(record, { withdrawalOf, ...links }) {
  const { tree, stamp } = record;
  const work = ({ arxiv, title }) => {
    if (arxiv && withdrawalOf({ arxiv })) return aside("Withdrawn from this mirror");
    return () => (arxiv ? workView(title || "Untitled", arxiv.paper, links) : element("bdi", {}, title || "Untitled"));
  };
  const inboundLane = listAt(tree, "coverage").find((lane) => dig(lane, "lane") === "inbound_itemization");
  return [
    aside(`As of ${day(stamp)}. Pith does not sign citations: their checksums show damage, but not forgery.`),
    element("h3", {}, `Cites (${shownOf(tree.outbound.length, dig(tree, "reference_resolution", "total_outbound_references"))})`),
    rows(tree.outbound.map(citedWork).map(work)),
    element("h3", {}, `Cited by (${shownOf(tree.inbound.length, dig(inboundLane, "denominator"))})`),
    rows(citingWorks(record).map(work)),
  ];
}
