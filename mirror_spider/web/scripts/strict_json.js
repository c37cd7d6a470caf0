// JSON that has only one reading, and the canonical forms that Pith hashes. It must agree with pith/strict_json.py.
// An integer is read as a BigInt and a float as a Number, because 1 and 1.0 hash differently.

export const MAX_BYTES = 16 * 1024 * 1024;
const MAX_DEPTH = 64;
const MAX_DIGITS = 4300; // Python reads no longer integer

export class Rejected extends Error {
  constructor(reason, detail) {
    super(detail);
    this.reason = reason;
  }
}

export function demand(condition, reason, detail) {
  if (!condition) throw new Rejected(reason, detail);
}

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
export const isText = (value) => typeof value === "string";
export const dig = (value, ...path) => path.reduce((at, step) => (isObject(at) ? at[step] : null), value) ?? null;
export const textAt = (...path) => (isText(dig(...path)) ? dig(...path) : "");
export const listAt = (...path) => (Array.isArray(dig(...path)) ? dig(...path) : []);
export const without = (object, ...names) =>
  Object.fromEntries(Object.entries(object).filter(([name]) => !names.includes(name)));

export function parseJson(bytes) {
  demand(bytes.length <= MAX_BYTES, "too_large", "the document is larger than 16 MiB");
  const text = decodeText(bytes);
  demand(depthOf(text) <= MAX_DEPTH, "too_deep", `the document is nested over ${MAX_DEPTH} deep`);
  demand(!text.trimStart().startsWith("<"), "not_json", "this is a web page, not JSON");
  return new Parser(text).document();
}

function decodeText(bytes) {
  // Without a byte order mark, UTF-16 shows in the zero half of the first character, which is ASCII.
  const [first, second] = bytes;
  const encoding = first === 0xfe || first === 0 ? "utf-16be" : first === 0xff || second === 0 ? "utf-16le" : "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new Rejected("not_json", "the text is not valid Unicode");
  }
}

function depthOf(text) {
  const outsideStrings = text.replaceAll("\\\\", "").replaceAll('\\"', "").replace(/"[^"]*"?/g, "");
  let depth = 0;
  let deepest = 0;
  for (const [bracket] of outsideStrings.matchAll(/[[\]{}]/g)) {
    depth += "[{".includes(bracket) ? 1 : -1;
    deepest = Math.max(deepest, depth);
  }
  return deepest;
}

class Parser {
  constructor(text) {
    this.text = text;
    this.at = 0;
    this.wellFormed = true;
  }

  document() {
    const value = this.value();
    this.expect(/$/y);
    demand(this.wellFormed, "not_json", "a string has half of a surrogate pair");
    return value;
  }

  /** The text that a pattern matches after any white space, or null. */
  take(pattern) {
    while (" \t\n\r".includes(this.text[this.at] ?? "end")) this.at++;
    pattern.lastIndex = this.at;
    const found = pattern.exec(this.text)?.[0] ?? null;
    this.at += found?.length ?? 0;
    return found;
  }

  expect(pattern) {
    const found = this.take(pattern);
    if (found === null) throw new Rejected("not_json", `this is not strict JSON (at character ${this.at + 1})`);
    return found;
  }

  value() {
    const token = this.expect(/["[{]|true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?/y);
    if (token === '"') return this.restOfString();
    if (token === "[") return this.items(/]/y, () => this.value());
    if (token === "{") return this.restOfObject();
    if (/^[tfn]/.test(token)) return JSON.parse(token);
    if (/[.eE]/.test(token)) {
      demand(Number.isFinite(Number(token)), "not_json", "a number is too large to read");
      return Number(token);
    }
    demand(token.replace("-", "").length <= MAX_DIGITS, "not_json", "a number is too large to read");
    return BigInt(token);
  }

  items(closer, item) {
    const items = [];
    if (this.take(closer)) return items;
    do items.push(item());
    while (this.take(/,/y));
    this.expect(closer);
    return items;
  }

  restOfObject() {
    const pairs = this.items(/}/y, () => {
      this.expect(/"/y);
      const name = this.restOfString();
      this.expect(/:/y);
      return [name, this.value()];
    });
    const object = Object.setPrototypeOf(Object.fromEntries(pairs), null);
    demand(Object.keys(object).length === pairs.length, "duplicate_key", "an object has the same key twice");
    return object;
  }

  restOfString() {
    const start = this.at - 1;
    while (this.at < this.text.length && this.text[this.at] !== '"') this.at += this.text[this.at] === "\\" ? 2 : 1;
    let string;
    try {
      string = JSON.parse(this.text.slice(start, ++this.at));
    } catch {
      throw new Rejected("not_json", `this is not strict JSON (the string at character ${start + 1})`);
    }
    this.wellFormed &&= !/\p{Surrogate}/u.test(string);
    return string;
  }
}

/** What Python gives for json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False). */
export function canonical(value) {
  if (typeof value === "bigint") return String(value);
  if (typeof value === "number") return spellFloat(value);
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const names = Object.keys(value).sort(byCodePoint);
  return `{${names.map((name) => `${JSON.stringify(name)}:${canonical(value[name])}`).join(",")}}`;
}

/** The plain form, and then the form with ensure_ascii=True if that differs. Pith hashes either. */
export function* canonicalForms(value) {
  const plain = canonical(value);
  yield plain;
  // Without the u flag, a character past U+FFFF becomes two escapes, as in Python.
  const escaped = plain.replace(/[\x7f-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
  if (escaped !== plain) yield escaped;
}

function spellFloat(value) {
  if (Object.is(value, -0)) return "-0.0";
  const scientific = value.toExponential();
  const exponent = Number(scientific.split("e")[1]);
  if (exponent < -4 || exponent >= 16) return scientific.replace(/(e[-+])(\d)$/, "$10$2");
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

// JavaScript's own order is by UTF-16 unit, which puts U+10000 before U+FFFF.
function byCodePoint(left, right) {
  let at = 0;
  while (at < left.length && left[at] === right[at]) at++;
  return (left.codePointAt(at) ?? -1) - (right.codePointAt(at) ?? -1);
}
