// The checks on each kind of document. They run in the order of pith/, so that the same
// document gets the same reason here and there. Unlike pith/, these scripts cannot read UTF-32 or ISO week dates.

import { arxivOf, numberFromDigest, numberOf } from "./ids.js";
import { demandDigest, demandEd25519, hex, isSigned, parseTime, readKey } from "./signatures.js";
import { canonical, demand, dig, isObject, isText, listAt, parseJson, textAt, without } from "./strict_json.js";

const MERGE_VERSION = "pith-open-graph-merge-v1";
const KNOWN_EVENT_TYPES = ["record_created", "graph_snapshot"];
const ENTRY_FIELDS = ["event_id", "target", "created_at", "signer", "payload"];
// The kinds that name a schema: its name up to the version, and the version that is known.
const SCHEMAS = {
  citation_record: ["pith.paper-citation-record.v", "1"],
  integrity_report: ["https://pith.science/schemas/pith-integrity/v", "1.json"],
};
const CHECKS = {
  bundle: checkBundle,
  record: checkRecord,
  citation_record: checkCitationRecord,
  integrity_report: checkIntegrityReport,
};
export const FINDING = "pith.integrity.v1";
const MAX_SIGNATURE_BYTES = 2048;
const CLOCK_ALLOWANCE = 24 * 3600 * 1000;

const isListOf = (isItem) => (value) => Array.isArray(value) && value.every(isItem);
const isTime = (value) => isText(value) && parseTime(value) !== null;
const isSame = (left, right) => canonical(left) === canonical(right);

/**
 * Gives `{kind, name, arxiv, key, stamp, notes, tree}`, or throws `Rejected` or `CannotCheck`.
 * `keys` are the trusted ones, from `readKey`. `kind` and `name` say what was asked for. A `held` document was
 * accepted earlier, so its key may have been retired since.
 */
export async function verify(bytes, keys, { now = Date.now(), kind = null, name = null, held = false } = {}) {
  const tree = parseJson(bytes);
  const found = kindOf(tree);
  demand(kind === null || kind === found, "wrong_record", `its kind is ${found}, not ${kind}`);
  await demandEd25519();
  const inspection = { tree, keys, now, held, expected: name, notes: [] };
  const { stamp, ...identity } = await CHECKS[found](inspection);
  demand(stamp - now <= CLOCK_ALLOWANCE, "from_future", "it is dated over a day ahead of this computer's clock");
  return { kind: found, ...identity, stamp, notes: inspection.notes, tree };
}

function kindOf(tree) {
  if (textAt(tree, "bundle_type") === "pith_open_graph_bundle") return "bundle";
  if (textAt(tree, "record_type") === "pith_number_record") return "record";
  const schema = textAt(tree, "schema");
  const [kind, parts] = Object.entries(SCHEMAS).find(([, [name]]) => schema.startsWith(name)) ?? [];
  demand(kind, "unknown_document", "this JSON is no Pith document");
  demand(schema === parts.join(""), "unsupported_version", "its version is not known to this page");
  return kind;
}

function demandFields(parent, tests) {
  for (const [name, test] of Object.entries(tests)) {
    demand(test(parent[name]), "malformed", `${name.slice(0, 40)} is missing or has the wrong form`);
  }
}

const IDENTITY_FIELDS = { pith_number: isText, canonical_sha256: isText, canonical_record: isObject };

async function checkBundle(inspection) {
  const { tree, notes } = inspection;
  checkBundleFields(tree);
  const signature = tree.bundle_signature;
  const key = trustedKey(inspection, signature.key_id);
  const signed = without(tree, "bundle_signature");
  const digest = await demandDigest(signed, signature.bundle_sha256, "the bundle does not match its hash");
  demand(await isSigned(key, digest, signature.signature_b64), "bad_signature", "the bundle's signature is wrong");

  const { name, arxiv, canonicalDigest } = await checkIdentity(inspection);
  await checkEvents(inspection, name, canonicalDigest);
  await demandDigest(without(tree.state, "state_sha256"), tree.state.state_sha256, "the state does not match its hash");
  if (tree.merge_version === MERGE_VERSION) checkState(tree, name);
  else notes.push("the merge version is unknown, so the state was not recomputed");
  return { name, arxiv, key, stamp: parseTime(tree.built_at) };
}

function checkBundleFields(tree) {
  demandFields(tree, { bundle_version: isText });
  demand(tree.bundle_version.split(".")[0] === "1", "unsupported_version", "its version is not known to this page");
  demandFields(tree, { ...IDENTITY_FIELDS, built_at: isTime, events: isListOf(isObject), state: isObject });
  demandFields(tree.state, { state_sha256: isText });
  if (tree.merge_version === MERGE_VERSION) demandFields(tree.state, { applied_event_ids: isListOf(isText) });

  // This part lies outside the hash, so anyone can edit it: leave no room to hide a payload.
  demandFields(tree, { bundle_signature: (value) => isObject(value) && Object.values(value).every(isText) });
  demandFields(tree.bundle_signature, { key_id: isText, bundle_sha256: isText, signature_b64: isText });
  const size = new TextEncoder().encode(canonical(tree.bundle_signature)).length;
  demand(size <= MAX_SIGNATURE_BYTES, "malformed", "bundle_signature is larger than 2 KiB");
}

function trustedKey({ keys, now, held, notes }, id) {
  const key = keys.find((known) => known.id === id);
  const name = `key “${id.slice(0, 80)}”`;
  demand(key, "untrusted_key", `it is signed with the unknown ${name}`);
  demand(!key.revoked, "untrusted_key", `it is signed with the revoked ${name}`);
  if (key.notAfter !== null && now > key.notAfter) {
    demand(held, "untrusted_key", `it is signed with the retired ${name}`);
    notes.push(`the ${name} has been retired; only the mirror can say that this was stored before then`);
  }
  return key;
}

async function checkIdentity({ tree, expected, notes }) {
  const detail = "the canonical record does not match its hash";
  const canonicalDigest = await demandDigest(tree.canonical_record, tree.canonical_sha256, detail);
  const name = numberFromDigest(canonicalDigest);
  demand(numberOf(tree.pith_number) === name, "wrong_record", "the Pith Number does not derive from the record");
  demand(expected === null || expected === name, "wrong_record", `this is ${name}, not ${expected}`);
  const year = textAt(tree.canonical_record, "metadata", "submitted_at").slice(0, 4);
  if (!tree.pith_number.toLowerCase().startsWith(`pith:${year}:`)) {
    notes.push("the year in the Pith Number is not the year of submission");
  }
  const source = tree.canonical_record.source;
  const arxiv = dig(source, "kind") === "arxiv" ? arxivOf(source.id) : null;
  if (arxiv && typeof source.version === "bigint" && source.version > 0 && source.version < 10000) {
    arxiv.version = Number(source.version);
  }
  return { name, arxiv, canonicalDigest };
}

async function checkEvents(inspection, name, canonicalDigest) {
  const events = appliedEvents(inspection);
  for (const { label, event } of events) {
    if (KNOWN_EVENT_TYPES.includes(event.event_type)) {
      demand(numberOf(event.subject_pith_number) === name, "wrong_record", `${label} is about another record`);
    } else inspection.notes.push(`${label} is of an unknown type; its effect was not recomputed`);
  }
  for (const item of events) {
    const content = without(item.event, "signature", "content_sha256", "event_id");
    const detail = `${item.label} does not match its hash`;
    item.digest = await demandDigest(content, item.event.content_sha256, detail);
    demand(item.event.event_id === `sha256:${hex(item.digest)}`, "digest_mismatch", detail);
  }
  for (const { label, event, digest } of events) await checkInnerSignature(inspection, event.signature, digest, label);
  for (const { label, event } of events.filter((item) => item.event.event_type === "record_created")) {
    const record = dig(event, "payload", "canonical_record");
    await demandDigest(record, hex(canonicalDigest), `${label} holds another canonical record`);
    await checkInnerSignature(inspection, dig(event, "payload", "receipt"), canonicalDigest, "the receipt");
  }
}

function appliedEvents({ tree, notes }) {
  // Under an unknown merge the list may be absent, or have another shape. Every event is then checked.
  const listed = tree.state.applied_event_ids;
  const applied = isListOf(isText)(listed) ? new Set(listed) : null;
  return tree.events.flatMap((event, index) => {
    const label = `event ${index + 1} (${textAt(event, "event_type").slice(0, 40)})`;
    if (applied === null || applied.has(textAt(event, "event_id"))) return [{ label, event }];
    notes.push(`${label} is left out of the signed state and was not checked`);
    return [];
  });
}

// The bundle's own signature covers these, and they outlive their keys: only a wrong one rejects.
async function checkInnerSignature({ tree, keys, notes }, signature, digest, what) {
  const [id, value] = [textAt(signature, "key_id"), textAt(signature, "signature_b64")];
  const listed = listAt(tree, "public_keys").find((entry) => textAt(entry, "key_id") === id);
  const key = keys.find((known) => known.id === id) ?? (isObject(listed) ? readKey(listed) : null);
  if (!value) {
    notes.push(`${what} has no signature of its own`);
  } else if (!["", "ed25519"].includes(textAt(signature, "algorithm").toLowerCase())) {
    notes.push(`${what} is signed with an unknown algorithm, which was not checked`);
  } else if (!key || keys.some((known) => known.revoked && hex(known.raw) === hex(key.raw))) {
    notes.push(`${what} is signed with the unknown or revoked key “${id.slice(0, 80)}”`);
  } else {
    demand(await isSigned(key, digest, value), "bad_signature", `the signature of ${what} is wrong`);
  }
}

// Contradictions only. The merge is inferred, and a guess must not reject what Pith signed.
function checkState({ state, events, canonical_record: record }, name) {
  const agree = (condition, detail) => demand(condition, "state_mismatch", detail);
  const { pith_number: number = name, event_count: count = BigInt(events.length), current } = state;
  agree(numberOf(number) === name, "the state is of another Pith Number");
  agree(isSame(dig(current, "canonical_record") ?? record, record), "the state has another canonical record");
  agree(count === BigInt(events.length), "the state's count of events is wrong");
  const byId = new Map(events.map((event) => [textAt(event, "event_id"), event]));
  agree(state.applied_event_ids.every((id) => byId.has(id)), "the state applies an event that is not there");
  for (const entry of isObject(current) ? Object.values(current).flat() : []) {
    const event = textAt(entry, "event_id") && byId.get(entry.event_id);
    const shared = event ? ENTRY_FIELDS.filter((field) => field in entry && field in event) : [];
    agree(shared.every((field) => isSame(entry[field], event[field])), "an entry of the state differs from its event");
  }
}

async function checkRecord(inspection) {
  const { tree } = inspection;
  demandFields(tree, { ...IDENTITY_FIELDS, receipt: isObject, source: isObject, updated_at: isTime });
  demandFields(tree.receipt, { key_id: isText, signature_b64: isText });
  const { name, arxiv, canonicalDigest } = await checkIdentity(inspection);
  const { key_id: id, signature_b64: signature, canonical_sha256: hash = tree.canonical_sha256 } = tree.receipt;
  const key = trustedKey(inspection, id);
  demand(hash === tree.canonical_sha256, "digest_mismatch", "the receipt is for another canonical record");
  demand(await isSigned(key, canonicalDigest, signature), "bad_signature", "the receipt's signature is wrong");
  const hasItsSource = isSame(tree.source, dig(tree.canonical_record, "source"));
  demand(hasItsSource, "wrong_record", "its source is not the canonical record's");
  return { name, arxiv, key, stamp: parseTime(tree.updated_at) };
}

// Nothing in a citation record is signed: its digests catch damage, not forgery.
async function checkCitationRecord({ tree, expected }) {
  const items = isListOf(isObject);
  const paper = (value) => arxivOf(dig(value, "arxiv_id"));
  demandFields(tree, { outbound: items, inbound: items, context_digest: isText, as_of: isTime, paper });
  for (const item of [...tree.outbound, ...tree.inbound]) {
    const content = without(item, "observation_digest");
    await demandDigest(content, item.observation_digest, "a citation does not match its digest", "sha256:");
  }
  const context = without(tree, "context_digest", "as_of");
  await demandDigest(context, tree.context_digest, "the document does not match its digest", "sha256:");
  const name = paper(tree.paper).paper;
  demand(expected === null || expected === name, "wrong_record", `this is ${name}, not ${expected}`);
  return { name, arxiv: { paper: name, version: null }, key: null, stamp: parseTime(tree.as_of) };
}

// Only each event's payload is signed, so a source can leave findings out.
async function checkIntegrityReport(inspection) {
  const { tree, expected, notes } = inspection;
  demandFields(tree, { arxiv_id: arxivOf, events: isListOf(isObject) });
  for (const event of tree.events) {
    demandFields(event, { payload_sha256: isText, signature_b64: isText, signing_key_id: isText, payload: isObject });
  }
  const name = arxivOf(tree.arxiv_id).paper;
  const keys = tree.events.map((event) => trustedKey(inspection, event.signing_key_id));
  const dates = listAt(tree, "integrity", "detectors_run").map((run) => textAt(run, "ran_at"));
  for (const [index, event] of tree.events.entries()) {
    const label = `event ${index + 1}`;
    const { event_type: type = FINDING, arxiv_id: about } = event.payload;
    const digest = await demandDigest(event.payload, event.payload_sha256, `${label} does not match its hash`);
    const isValid = await isSigned(keys[index], digest, event.signature_b64);
    demand(isValid, "bad_signature", `the signature of ${label} is wrong`);
    demand(arxivOf(about)?.paper === name, "wrong_record", `${label} is about another paper`);
    if (type !== FINDING) notes.push(`${label} is of an unknown type, and is not shown as a finding`);
    dates.push(textAt(event, "created_at"), textAt(event, "payload", "audited_at"));
  }
  if (!keys.length) notes.push("it has no events, so nothing in it is signed");
  // In spite of its name, pith_number holds an arXiv id here.
  demand((arxivOf(tree.pith_number)?.paper ?? name) === name, "wrong_record", "pith_number names another paper");
  demand(expected === null || expected === name, "wrong_record", `this is ${name}, not ${expected}`);
  const stamp = dates.reduce((latest, date) => Math.max(latest, parseTime(date) ?? 0), 0);
  return { name, arxiv: { paper: name, version: null }, key: keys[0] ?? null, stamp };
}
