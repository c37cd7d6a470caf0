// Asking a static mirror: its files, its look-up index, and its list of withdrawals. None of this is signed.

import { MAX_BYTES } from "./strict_json.js";

const PATIENCE = 30000;
const WELL_KNOWN = ".well-known/pith/";

/** The mirror gave no answer, so nothing is known about what it holds. */
export class CouldNotAsk extends Error {}

export const bundleKey = (number) => `${WELL_KNOWN}${number}/bundle.json`;

export class Mirror {
  /** `root` is the mirror's address, relative to the page. */
  constructor(root) {
    this.root = root;
    this.lists = new Map();
  }

  /** A file's bytes, or null if the mirror has none. */
  async read(key) {
    let reply;
    try {
      reply = await fetch(this.root + key, { cache: "no-cache", signal: AbortSignal.timeout(PATIENCE) });
      if (reply.ok) return await readUpTo(reply, MAX_BYTES + 1);
    } catch {
      throw new CouldNotAsk("The mirror did not answer.");
    }
    // A bucket that may not be listed says 403 for a missing key. Only a file that must exist tells the two apart.
    if ([403, 404, 410].includes(reply.status)) return null;
    throw new CouldNotAsk(`The mirror answered with HTTP ${reply.status}.`);
  }

  /** One of the mirror's own lists, which must exist and have this field. Many citations may ask for the same. */
  readList(key, field) {
    if (!this.lists.has(key)) this.lists.set(key, this.fetchList(key, field));
    return this.lists.get(key);
  }

  async fetchList(key, field) {
    const bytes = await this.read(key);
    if (bytes === null) throw new CouldNotAsk(`The mirror does not serve ${key}.`);
    try {
      const list = JSON.parse(new TextDecoder().decode(bytes));
      if (list[field]) return list;
    } catch {
      // reported below
    }
    throw new CouldNotAsk(`The mirror's ${key} cannot be read.`);
  }

  /** The index's entries whose keys begin with a prefix, as pairs. */
  async entries(prefix, mayRetry = true) {
    const { shards } = await this.readList(`${WELL_KNOWN}lookup.json`, "shards");
    const wanted = shards.filter(({ start }, at) => start < `${prefix}~` && (shards[at + 1]?.start ?? "~") > prefix);
    try {
      const lists = await Promise.all(wanted.map(({ name }) => this.readList(`${WELL_KNOWN}lookup/${name}.json`, "entries")));
      return lists.flatMap((list) => Object.entries(list.entries)).filter(([key]) => key.startsWith(prefix));
    } catch (error) {
      if (!mayRetry) throw error;
      this.lists.clear(); // a run may have just replaced the shard
      return this.entries(prefix, false);
    }
  }

  /** `{version, number}` for each version of a paper that is held, the latest first. */
  async versions(paper) {
    const listed = new Map(await this.entries(`arxiv:${paper}`)).get(`arxiv:${paper}`) ?? [];
    return listed.map((item) => item.split(":")).map(([version, number]) => ({ version: Number(version), number }));
  }

  /** The keys of the bundles that a record's has replaced. */
  async history(number) {
    return (await this.entries(number)).flatMap(([, hashes]) => hashes.map((hash) => `history/${number}/${hash}.json`));
  }

  /** The IDs that a seed may mean. */
  async numbers({ arxiv, number }) {
    if (number) return number.length === 26 ? [number] : (await this.entries(number)).map(([key]) => key);
    const versions = await this.versions(arxiv.paper);
    const found = versions.find(({ version }) => arxiv.version === null || version === arxiv.version);
    return found ? [found.number] : [];
  }

  /** A function that gives the withdrawal that covers a seed, if there is one. */
  async withdrawals() {
    const { withdrawals: file } = await this.readList(`${WELL_KNOWN}feed.json`, "session");
    const lists = file ? await this.readList(WELL_KNOWN + file.path, "withdrawals") : {};
    const list = [...(lists.withdrawals ?? []), ...(lists.more_withdrawals ?? [])];
    return ({ arxiv, number }) =>
      list.find(({ target, numbers = [], paper }) =>
        arxiv
          ? paper === arxiv.paper || [`arxiv:${arxiv.paper}`, `arxiv:${arxiv.paper}v${arxiv.version}`].includes(target)
          : [target, ...numbers].some((id) => id.startsWith(number)),
      );
  }
}

async function readUpTo(reply, limit) {
  const [reader, parts] = [reply.body.getReader(), []];
  for (let size = 0; size < limit; size += parts.at(-1).length) {
    const { done, value } = await reader.read();
    if (done) break;
    parts.push(value);
  }
  await reader.cancel();
  return new Uint8Array(await new Blob(parts).arrayBuffer());
}
