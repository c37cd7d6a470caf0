// The notices in checked documents, by the rules of catalog/descriptions.py and in the words of templates/notices.html.

import { parseTime } from "./signatures.js";
import { canonical, dig, isObject, listAt, textAt } from "./strict_json.js";
import { FINDING } from "./verify.js";
import { aside, citedWork, element } from "./view.js";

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

/** Pith renews these dates when there is no news. */
function undated(value) {
  if (Array.isArray(value)) return value.map(undated);
  if (!isObject(value)) return value;
  const kept = Object.entries(value).filter(([name]) => !name.endsWith("observed_at"));
  return Object.fromEntries(kept.map(([name, item]) => [name, undated(item)]));
}

/** Two notices with the same `identity` are one. */
const notice = (label, content, work = "") => ({ label, text: describe(content), identity: canonical([label, work, undated(content)]) });

export const correctionsIn = ({ tree }) => [
  ...noticesAt(tree, "state", "current", "corrections").map((content) => notice("Signed correction of this paper", content)),
  ...noticesAt(tree, "state", "equivocations").map((content) => notice("Signed events about this paper that conflict", content)),
];

/** The latest event about a finding says whether it stands. The order of the events is not signed. */
export function findingsIn({ tree }) {
  const isRescinding = ({ payload }) => payload.verdict_class === "rescinded";
  const timeOf = ({ payload }) => parseTime(textAt(payload, "audited_at")) ?? 0;
  const events = tree.events.filter(({ payload: { event_type: type = FINDING } }) => type === FINDING);
  events.sort((a, b) => timeOf(a) - timeOf(b) || isRescinding(a) - isRescinding(b) || (a.payload_sha256 < b.payload_sha256 ? -1 : 1));
  const findings = new Map();
  for (const event of events) {
    const identity = textAt(event.payload, "evidence_hash") || event.payload_sha256;
    const rescinded = isRescinding(event);
    const payload = (rescinded && findings.get(identity)?.payload) || event.payload;
    findings.set(identity, { identity, payload, rescinded });
  }
  return [...findings.values()].map(({ identity, payload, rescinded }) => {
    const labels = [textAt(payload, "severity"), payload.paper_version && `version ${payload.paper_version}`];
    const note = textAt(payload, "note");
    return {
      label: `Signed integrity finding about this paper${rescinded ? ", since rescinded" : ""}`,
      text: note ? `${note} (${labels.filter(Boolean).join(", ")})` : describe(payload),
      identity,
      rescinded,
    };
  });
}

/** The arXiv id of a bundle's paper, and its DOIs in lower case. */
export const namesIn = ({ tree, arxiv }) => [
  arxiv.paper,
  ...listAt(tree, "source_aliases").filter((alias) => dig(alias, "alias_kind") === "doi").map((alias) => textAt(alias, "alias_value").toLowerCase()),
];

/** A citation record's notices about the paper of these names and, if it is that paper's own, about what it cites. */
export function noticesInCitations({ tree, name }, names, withdrawalOf) {
  return tree.outbound.flatMap((item) => {
    const { arxiv, doi, title } = citedWork(item);
    const contents = noticesAt(item, "standing_notice", "events");
    if (names.includes(arxiv?.paper) || names.includes(doi.toLowerCase())) {
      return contents.map((content) => notice("Unsigned notice about this paper", content));
    }
    if (!names.includes(name)) return [];
    const isWithdrawn = arxiv && withdrawalOf({ arxiv });
    const label = `Unsigned notice about a work that it cites, “${(!isWithdrawn && title) || arxiv?.paper || doi || "Untitled"}”`;
    const found = contents.map((content) => notice(label, content, arxiv?.paper ?? doi));
    return isWithdrawn ? found.map((one) => ({ ...one, text: "Its text is not shown." })) : found;
  });
}

export function noticesView(notices) {
  const distinct = [...new Map(notices.map((one) => [one.identity, one])).values()];
  const view = ({ label, text, rescinded }) =>
    element("p", { className: rescinded ? "quiet" : "notice" }, element("strong", {}, label), element("br", {}), text);
  return distinct.length ? distinct.map(view) : [aside("None found.")];
}
