// The address or folder of the mirror that this page is in, as one word for a shell.

export function ownAddress() {
  const folder = new URL(".", location.href);
  const address = folder.protocol === "file:" ? decodeURIComponent(folder.pathname) : folder.origin + folder.pathname;
  const bare = address.replace(/\/$/, "");
  return /^[\w@%+=:,./-]+$/.test(bare) ? bare : `'${bare.replaceAll("'", "'\\''")}'`;
}
