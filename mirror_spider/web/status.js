"use strict";

const byId = (id) => document.getElementById(id);
const secondsSince = (time) => (Date.now() - Date.parse(time)) / 1000;

function ago(seconds) {
  for (const [unit, name] of [[31557600, "years"], [2629800, "months"], [86400, "days"], [3600, "hours"], [60, "minutes"]]) {
    if (seconds >= 2 * unit) return `${Math.floor(seconds / unit)} ${name} ago`;
  }
  return "just now";
}

// The file does not change between runs, so only the reader's clock can say how old it is.
function showAges() {
  for (const time of document.querySelectorAll("time")) {
    time.title ||= time.textContent;
    const seconds = secondsSince(time.dateTime);
    // A time well ahead means that one of the two clocks is wrong.
    time.textContent = seconds < -120 ? time.title : ago(seconds);
  }
  const stale = byId("stale");
  stale.hidden = secondsSince(stale.dataset.written) <= Number(stale.dataset.after);
}

function ownAddress() {
  const folder = new URL(".", location.href);
  const address = folder.protocol === "file:" ? decodeURIComponent(folder.pathname) : folder.origin + folder.pathname;
  const bare = address.replace(/\/$/, "");
  return /^[\w@%+=:,./-]+$/.test(bare) ? bare : `'${bare.replaceAll("'", "'\\''")}'`;
}

function complaint(id) {
  if (!id) return "Type a Pith Number: pith:YEAR: and 26 characters, or those 26 alone.";
  if (/^(ARXIV:)?(\d{4}\.\d{4,5}|[A-Z.-]+\/\d{7})(V\d+)?$/.test(id)) return "That is an arXiv id. This box needs the paper's Pith Number.";
  if (!/^[A-Z2-7]+$/.test(id)) return "That is not a Pith Number: its ID has only the letters A to Z and the digits 2 to 7.";
  if (id.length < 26) return `That is too short: it has ${id.length} of the 26 characters. Give the full number.`;
  if (id.length > 26) return `That is too long: it has ${id.length} characters, and a Pith Number's ID has 26.`;
  return "";
}

async function isMissing(url) {
  try {
    // A bucket that may not be listed says 403 for a missing key.
    return [403, 404].includes((await fetch(url, { method: "HEAD" })).status);
  } catch {
    return false; // a page opened from a file cannot ask
  }
}

async function openRecord(event) {
  event.preventDefault();
  const id = byId("number").value.trim().toUpperCase().replace(/^PITH:(\d{4}:)?/, "");
  const url = `${byId("open").dataset.bundles}${id}/bundle.json`;
  const problem = complaint(id) || ((await isMissing(url)) ? `This mirror does not hold ${id}.` : "");
  byId("message").textContent = problem;
  byId("number").setAttribute("aria-invalid", Boolean(problem));
  if (!problem) location.assign(url);
}

showAges();
setInterval(showAges, 30000);
byId("open").addEventListener("submit", openRecord);
byId("open").hidden = false;
byId("address")?.replaceChildren(ownAddress());
