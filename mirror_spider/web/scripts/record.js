// The record page: find a bundle, or take one from a file; check it; and show only what the check vouches for.

import { ownAddress } from "./address.js";
import { arxivOf, mistakeIn, numberOf, parseSeed, spellArxiv } from "./ids.js";
import { bundleKey, CouldNotAsk, Mirror } from "./lookup.js";
import { correctionsIn, findingsIn, namesIn, noticesInCitations, noticesView } from "./notices.js";
import { CannotCheck, fingerprintOf, readKey } from "./signatures.js";
import { demand, MAX_BYTES, Rejected } from "./strict_json.js";
import { verify } from "./verify.js";
import { aside, citationsView, citingWorks, code, element, link, minute, paperView, paragraph, readingView, rows, section } from "./view.js";

const byId = (id) => document.getElementById(id);
// `served` is the ID of a record that `serve` has already written into the page.
const { root, served, keys: keysText, mistakes, noticedBy, knownAs } = document.body.dataset;
// `serve` also says which papers' citation records have a notice about that record, and by which names.
const noticeHints = served && { papers: noticedBy.split(" ").filter(arxivOf), names: knownAs.split(" ") };
// Without those hints, the page reads the citation records of this many citing papers.
const CITING_PAPERS_READ = 20;
const mirror = new Mirror(root);
const trusted = JSON.parse(keysText).map((entry) => ({ ...readKey(entry), owner: entry.owner }));
const pageOf = (id) => (served ? `${root}search?q=${id}` : `${root}record.html?id=${id}`);
const OWNERS = {
  pith: "This is Pith's own key.",
  operator: "This is not Pith's key: this mirror's operator added it.",
  simulator: "This is not Pith's key: this mirror's operator added it. It is the simulator's, so the paper is invented.",
};

/** Counts what the reader has asked for, so that a slow answer never lands beside a later one. */
let turn = 0;

function verdict(state, headline, ...details) {
  const tone = { verified: "good", invalid: "bad", checking: "" }[state] ?? "warn";
  const box = element("div", { className: `verdict ${tone}` }, paragraph(element("strong", {}, headline)), ...details);
  box.dataset.state = state;
  return box;
}

/** A command of ours with these arguments, and with the key files that it needs. */
function command(words) {
  const copy = byId("command").content.cloneNode(true);
  copy.getElementById("arguments").textContent = words;
  return copy;
}

/** `work` gives a verdict, and after it the parts of the record. */
async function show(work, { keepsServed = false } = {}) {
  const mine = ++turn;
  byId("verdict").replaceChildren(verdict("checking", "Checking…"));
  if (!keepsServed) byId("record").replaceChildren();
  const [box, ...parts] = await work().catch((error) => [failure(error)]);
  if (mine !== turn) return;
  byId("verdict").replaceChildren(box);
  if (!["unchecked", "could_not_ask"].includes(box.dataset.state)) byId("record").replaceChildren(...parts);
  document.title = `${(document.querySelector("#record h1") ?? box.firstChild).textContent} · Pith mirror`;
}

function failure(error) {
  if (error instanceof Rejected) {
    const why = paragraph("Nothing in it is shown, because ", error.message, " (", code(error.reason), ").");
    return verdict("invalid", "This copy does not verify", why);
  }
  if (error instanceof CouldNotAsk) {
    const advice = " That does not mean that the record is missing. Try again later.";
    return verdict("could_not_ask", "Could not ask the mirror", paragraph(error.message, advice));
  }
  const why = error instanceof CannotCheck ? error.message : `The check broke off (${error}).`;
  const file = error.download?.download ?? "bundle.json";
  const advice = paragraph("Save this page and the bundle, and check them as below. Or save the bundle as ", code(file), ", and run this command.");
  return verdict("unchecked", "Not checked: this browser cannot check it here", paragraph(why), advice, error.download, command(`verify ${file}`));
}

async function signedBy({ key, stamp, notes }, headline) {
  return verdict("verified", headline,
    paragraph("Signed with the key ", code(key.id), ". ", element("strong", {}, OWNERS[key.owner])),
    aside("Fingerprint ", code(await fingerprintOf(key)), ` · dated ${minute(stamp)} · `, link("#checker", "What this cannot prove")),
    notes.map((note) => aside(`Note: ${note}.`)),
  );
}

async function openSeed(typed) {
  const seed = parseSeed(typed);
  if (!seed) {
    const advice = "Give an arXiv id (1904.01631), its address or DOI, a Pith address, or a Pith Number, full or short.";
    const why = paragraph(code(typed.slice(0, 200)), " names no paper. ", mistakeIn(typed, JSON.parse(mistakes)));
    return [verdict("not_an_identifier", "Not an identifier", why, paragraph(advice))];
  }
  if (location.protocol === "file:") {
    const advice = paragraph("A page opened from a file cannot read other files. Choose a bundle below or, if the page is in a mirror's folder, serve that folder:");
    return [verdict("could_not_ask", "Could not ask the mirror", advice, command(`serve --to ${ownAddress()}`))];
  }
  const name = seed.arxiv ? `arXiv:${spellArxiv(seed.arxiv)}` : seed.number;
  const numbers = (await mirror.numbers(seed)).filter(numberOf);
  if (numbers.length > 1) {
    return [verdict("ambiguous", `${name} begins more than one Pith Number`, rows(numbers.map((id) => link(pageOf(id), id))))];
  }
  const bytes = numbers.length ? await mirror.read(bundleKey(numbers[0])) : null;
  if (bytes) return openBundle(bytes, numbers[0], seed);
  const withdrawal = (await mirror.withdrawals())(seed);
  if (withdrawal) {
    const when = `${name} was withdrawn from this mirror on ${withdrawal.at.slice(0, 10)}.`;
    return [verdict("withdrawn", "Withdrawn", paragraph(when), withdrawal.reason && paragraph("The reason given: ", withdrawal.reason))];
  }
  if (numbers.length && (await mirror.entries(numbers[0])).length) {
    throw new CouldNotAsk("The mirror lists this record, but does not serve its bundle.");
  }
  // Many a word has the form of a short number.
  const hint = seed.number?.length < 26 && aside("This page opens a paper by its identifier. It does not search for words.");
  const others = seed.arxiv ? await heldVersions(seed.arxiv.paper) : [];
  const links = others.flatMap(({ version, number }) => [", ", link(pageOf(number), `version ${version}`)]).slice(1);
  const why = paragraph(`This mirror holds no bundle of ${name}, as of its last run. Pith itself may have it.`);
  return [verdict("not_held", "Not held", why, links.length && paragraph("It holds ", links, "."), hint)];
}

const citationKey = (paper) => `paper/${paper}/citation-record.json`;
const reportKey = (paper) => `pith/${paper}/integrity.json`;
const heldVersions = async (paper) => (await mirror.versions(paper)).filter(({ number }) => numberOf(number));

async function openBundle(bytes, number, { arxiv: asked }) {
  const download = link(root + bundleKey(number), "Bundle (JSON)", { download: `${number}.bundle.json` });
  const bundle = await verify(bytes, trusted, { kind: "bundle", name: number, held: true }).catch((error) => {
    throw Object.assign(error, { download });
  });
  // The index is not signed, so the bundle must confirm it.
  const isAsked = !asked || (asked.paper === bundle.arxiv?.paper && [null, bundle.arxiv.version].includes(asked.version));
  demand(isAsked, "wrong_record", "the mirror's index leads to another paper");

  const paper = bundle.arxiv?.paper;
  const citationRecord = paper ? mirror.read(citationKey(paper)) : Promise.resolve(null);
  const report = paper ? mirror.read(reportKey(paper)) : Promise.resolve(null);
  const isInvented = bundle.key.owner === "simulator";
  const main = [
    paperView(bundle, isInvented),
    section("Notices", null, later(notices(bundle, citationRecord, report))),
    readingView(bundle),
    section("Citations", "unsigned", later(citationRecord.then((found) => citations(found, paper, isInvented)))),
  ];
  const side = [
    section("Downloads", null, later(downloads(number, paper, citationRecord, report), rows([[download, aside("Signed.")]]))),
    paper && section("Versions held", "unsigned", later(versions(bundle))),
    section("History", "list unsigned", later(history(bundle))),
  ];
  const columns = [main, side].map((parts) => element("div", { className: "stack" }, parts));
  return [await signedBy(bundle, "Verified in your browser"), element("div", { className: "columns" }, columns)];
}

/** A part that is filled in when it arrives, so that neither its delay nor its failure hides the record. */
function later(content, ...first) {
  const holder = element("div", { ariaBusy: "true" }, ...first);
  content
    .catch((error) => aside(error instanceof Rejected ? `Not shown, because this mirror's copy is damaged: ${error.message}.` : `Could not ask. ${error.message}`))
    .then((parts) => Object.assign(holder, { ariaBusy: "false" }).append(...[parts].flat()));
  return holder;
}

/** From every version's bundle, the report, the paper's citation record, and those of papers that cite it. */
async function notices(bundle, citationRecord, integrityReport) {
  const paper = bundle.arxiv?.paper;
  if (!paper) return noticesView(correctionsIn(bundle));
  // A document that cannot be read must not hide the notices in the others.
  let isIncomplete = false;
  const orElse = (fallback) => () => {
    isIncomplete = true;
    return fallback;
  };
  const checked = (reading, kind, name) =>
    reading.then((bytes) => bytes && verify(bytes, trusted, { kind, name, held: true })).catch(orElse(null));

  const withdrawalOf = await mirror.withdrawals().catch(orElse(null));
  const others = (await heldVersions(paper).catch(orElse([]))).filter(({ number }) => number !== bundle.name);
  const [own, report, ...bundles] = await Promise.all([
    withdrawalOf && checked(citationRecord, "citation_record", paper),
    checked(integrityReport, "integrity_report", paper),
    ...others.map(({ number }) => checked(mirror.read(bundleKey(number)), "bundle", number)),
  ]);
  const citing = noticeHints?.papers ?? (await heldCitingPapers(own).catch(orElse([])));
  const read = withdrawalOf ? citing.filter((name) => !withdrawalOf({ arxiv: { paper: name, version: null } })) : [];
  const records = await Promise.all(read.map((name) => checked(mirror.read(citationKey(name)), "citation_record", name)));
  const names = noticeHints?.names ?? namesIn(bundle);
  const found = [
    // The index is not signed, so each bundle must confirm it.
    ...[bundle, ...bundles].filter((one) => one?.arxiv?.paper === paper).flatMap(correctionsIn),
    ...(report ? findingsIn(report) : []),
    ...[...records, own].filter(Boolean).flatMap((record) => noticesInCitations(record, names, withdrawalOf)),
  ];
  return [
    ...noticesView(found),
    isIncomplete ? aside("There may be more: a document could not be read, or does not verify.") : "",
    noticeHints ? "" : aside(`A retraction shows only in the papers that cite this one. This page has read ${read.length} of them; `, code("mirror-spider notices"), " reads all that the mirror holds."),
  ];
}

async function heldCitingPapers(citationRecord) {
  const held = [];
  for (const { arxiv } of citationRecord ? citingWorks(citationRecord) : []) {
    if (arxiv && (await heldVersions(arxiv.paper)).length) held.push(arxiv.paper);
    if (held.length === CITING_PAPERS_READ) break;
  }
  return held;
}

async function citations(bytes, paper, isInvented) {
  if (!bytes) return aside("This mirror holds no citation record for the paper.");
  const record = await verify(bytes, trusted, { kind: "citation_record", name: paper });
  const pageOfHeld = async (cited) => {
    const [latest] = await heldVersions(cited);
    return latest && pageOf(latest.number);
  };
  return citationsView(record, { pageOfHeld, isInvented, withdrawalOf: await mirror.withdrawals() });
}

async function downloads(number, paper, citationRecord, integrityReport) {
  const recordKey = `pith/${number}.json`;
  const [record, cited, report] = await Promise.all([mirror.read(recordKey), citationRecord, integrityReport]);
  const row = (bytes, key, label, expected, level) =>
    bytes && verify(bytes, trusted, { ...expected, held: true }).then(
      () => [link(root + key, `${label} (JSON)`, { download: "" }), aside(level)],
      () => [label, aside("This mirror's copy is damaged, and is not used.")],
    );
  return rows(await Promise.all([
    row(record, recordKey, "Record file", { kind: "record", name: number }, "Partly signed."),
    row(cited, citationKey(paper), "Citation record", { kind: "citation_record", name: paper }, "Unsigned."),
    row(report, reportKey(paper), "Integrity report", { kind: "integrity_report", name: paper }, "Partly signed."),
  ].filter(Boolean)));
}

async function versions({ arxiv, name }) {
  const held = await heldVersions(arxiv.paper);
  return rows(held.map(({ version, number }) =>
    number === name ? element("strong", {}, `Version ${version} (this one)`) : link(pageOf(number), `Version ${version}`),
  ));
}

async function history({ name, stamp }) {
  const copies = [];
  for (const key of await mirror.history(name)) {
    const bytes = await mirror.read(key);
    const copy = bytes && (await verify(bytes, trusted, { kind: "bundle", name, held: true }).catch(() => null));
    const row = copy
      ? [link(root + key, minute(copy.stamp), { download: "" }), aside("Replaced. It verifies.")]
      : aside(`A replaced copy ${bytes ? "does not verify" : "is missing"}.`);
    copies.push({ stamp: copy?.stamp ?? 0, row });
  }
  copies.sort((a, b) => b.stamp - a.stamp);
  return rows([[minute(stamp), aside("The copy shown here.")], ...copies.map(({ row }) => row)]);
}

async function openFile(file) {
  const checked = await verify(new Uint8Array(await file.slice(0, MAX_BYTES + 1).arrayBuffer()), trusted);
  if (checked.kind === "bundle") {
    const parts = [paperView(checked, checked.key.owner === "simulator"), readingView(checked)];
    const caveat = aside("Only this bundle was read. Other documents may have notices about the paper.");
    parts.push(section("Notices", null, noticesView(correctionsIn(checked)), caveat));
    return [await signedBy(checked, `Verified in your browser: ${file.name}`), element("div", { className: "stack" }, parts)];
  }
  const about = checked.arxiv ? `arXiv:${spellArxiv(checked.arxiv)}` : checked.name;
  const signedPart = checked.kind === "record" ? "identifiers, categories and date" : "findings";
  const extent = checked.key
    ? [`Only its ${signedPart} are signed, with the key `, code(checked.key.id), `. ${OWNERS[checked.key.owner]}`]
    : ["Its checksums match, but nothing in it is signed."];
  const label = checked.kind === "record" ? "record file" : checked.kind.replace("_", " ");
  const headline = `${file.name} is the ${label} of ${about}, not a bundle`;
  return [verdict("not_a_bundle", headline, paragraph(...extent))];
}

byId("checker").hidden = false;
byId("file").addEventListener("change", ({ target }) => {
  const [file] = target.files;
  target.value = ""; // or the browser would say nothing when the same file is chosen again
  if (file) show(() => openFile(file)).then(() => byId("verdict").focus());
});
const typed = served ?? new URLSearchParams(location.search).get("id") ?? "";
if (!served) byId("query").value = typed;
if (typed.trim()) show(() => openSeed(typed), { keepsServed: true });
else for (const id of ["verdict", "record"]) byId(id).replaceChildren(); // a copy saved by the browser has them filled
