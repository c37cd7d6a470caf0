// Hashes, Ed25519 keys and times, on WebCrypto. It must agree with pith/keys.py.

import { Rejected, canonicalForms, isText } from "./strict_json.js";

const PRIME = 2n ** 255n - 19n;

/** This browser, or the way that it reached the page, allows no check. It says nothing about the document. */
export class CannotCheck extends Error {}

export const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
export const sha256 = async (bytes) => new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
export const fingerprintOf = async (key) => hex(await sha256(key.raw)).slice(0, 32);

/** Gives the SHA-256 of that form of a value which a document states in hex. Rejects it if it states neither. */
export async function demandDigest(value, stated, detail, prefix = "") {
  for (const form of canonicalForms(value)) {
    const digest = await sha256(new TextEncoder().encode(form));
    if (stated === prefix + hex(digest)) return digest;
  }
  throw new Rejected("digest_mismatch", detail);
}

export async function demandEd25519() {
  if (!globalThis.crypto?.subtle) {
    throw new CannotCheck("Browsers check signatures only on a page that came over HTTPS, from this computer, or from a file.");
  }
  try {
    await crypto.subtle.generateKey("Ed25519", false, ["sign", "verify"]);
  } catch {
    throw new CannotCheck("This browser has no Ed25519. Chrome 137, Firefox 129 and Safari 17 have it.");
  }
}

export async function isSigned(key, digest, signatureBase64) {
  const signature = fromBase64(signatureBase64);
  if (signature?.length !== 64) return false;
  try {
    const imported = await crypto.subtle.importKey("raw", key.raw, "Ed25519", false, ["verify"]);
    return await crypto.subtle.verify("Ed25519", imported, signature, digest);
  } catch (error) {
    if (error.name === "DataError") return false; // no point of the curve
    throw error;
  }
}

/** A key object, as in a bundle's `public_keys` or a trust file. Null if it cannot be used. */
export function readKey(entry) {
  const { key_id: id, algorithm = "ed25519", revoked = false, not_after: until = null } = entry;
  const spellings = [[entry.public_key_b64, fromBase64], [entry.public_key_hex, fromHex]]
    .filter(([text]) => (text ?? null) !== null)
    .map(([text, decode]) => (isText(text) ? decode(text) : null));
  const [raw] = spellings;
  const notAfter = isText(until) ? parseTime(until) : null;
  const usable =
    id && isText(algorithm) && algorithm.toLowerCase() === "ed25519" && typeof revoked === "boolean" &&
    raw?.length === 32 && spellings.every((other) => other && hex(other) === hex(raw)) && !hasSmallOrder(raw) &&
    (until === null || notAfter !== null);
  return usable ? { id, raw, revoked, notAfter } : null;
}

function fromBase64(text) {
  const isStrict = /^[A-Za-z0-9+/]*={0,2}$/.test(text) && text.length % 4 === 0;
  return isStrict ? Uint8Array.from(atob(text), (character) => character.charCodeAt(0)) : null;
}

function fromHex(text) {
  const isWhole = /^[\t-\r ]*(?:[0-9a-f]{2}[\t-\r ]*){32}$/i.test(text);
  return isWhole ? Uint8Array.from(text.match(/\w\w/g), (pair) => parseInt(pair, 16)) : null;
}

// Under the eight points of small order, one signature fits any message.
function hasSmallOrder(raw) {
  const y = (BigInt(`0x${hex(raw.slice().reverse())}`) & (2n ** 255n - 1n)) % PRIME;
  return [0n, 1n, PRIME - 1n].includes(y) || (121666n * (2n * y ** 2n - 1n) - 121665n * y ** 4n) % PRIME === 0n;
}

const ISO_TIME =
  /^(\d{4})(-?)(\d\d)\2(\d\d)(?:.(\d\d)(?:(:?)(\d\d)(?:\6(\d\d)(?:[.,]\d+)?)?)?(?:Z|([-+])(\d\d)(?::?(\d\d))?)?)?$/su;

/** Milliseconds, or null. `Date.parse` takes 30 February and much else, and reads a time without a zone as local. */
export function parseTime(text) {
  const match = ISO_TIME.exec(text);
  if (!match) return null;
  const [, year, , month, day, hour = "00", , minute = "00", second = "00", sign, hours = 0, minutes = 0] = match;
  const plain = `${year}-${month}-${day}T${hour}:${minute}:${second}.000Z`;
  const offset = (sign === "-" ? -1 : 1) * (hours * 60 + Number(minutes));
  const isReal = new Date(plain).toJSON() === plain && year !== "0000" && Math.abs(offset) < 24 * 60;
  return isReal ? Date.parse(plain) - offset * 60000 : null;
}
