"""`init`: writing a configuration file, and a key pair for the feed. It overwrites nothing and contacts nobody."""

import json
import logging
import os
import random
import shlex
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mirror_spider.arxiv.sets import split_patterns
from mirror_spider.config import OPTIONS, Config, with_paths_from
from mirror_spider.errors import UsageError
from mirror_spider.feed.signing import Unsigned, load_feed_key, public_pem
from mirror_spider.mirror.private_files import require_outside_store
from mirror_spider.mirror.saved_lists import refuse_wrong_category
from mirror_spider.mirror.state import default_folder
from mirror_spider.store.connect import normal_address
from mirror_spider.text import redact

log = logging.getLogger(__name__)

#: The options that every file shows, each with the example that stands in a comment if it was not given.
_SHOWN: dict[str, Any] = {
    "to": None,
    "state": None,
    "endpoint_url": "https://s3.example.org",
    "list": ["arxiv:cs.DL", "papers.bib"],
    "upstream": "https://mirror.example.org",
    "upstream_key": ["upstream.pem.pub"],
    "about": "Example Library. Send takedown requests to mirror@example.org.",
    "contact": "mirror@example.org",
    "public_url": "https://pith.example.org",
    "feed_key": "feed.pem",
    "refresh_max": "180d",
    "max_time": "6h",
}
#: These say how `init` itself prints.
_NOT_WRITTEN = ("json", "quiet", "verbose", "log_format")
_HEADER = """\
# The settings of one mirror. Name this file with --config, or in MIRROR_SPIDER_CONFIG.
# Any option of the command can stand here. A relative path starts from this file's folder.
"""


@dataclass(frozen=True)
class Initialised:
    config: str
    #: Every file that was created.
    written: list[str]
    public_key: str | None
    commands: list[str]
    cron: str


def init(config: Config, file: str) -> Initialised:
    path = Path(os.path.abspath(os.path.expanduser(file)))
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already, and is left as it is.", "Edit it, or give another name.")
    split_patterns(config.category)
    for location in config.list:
        refuse_wrong_category(location)

    store = normal_address(config.to)
    # The state folder is written out, so that the file means the same to every user.
    values: dict[str, Any] = {"to": store, "state": str(default_folder(store, None, config))}
    values |= {name: value for name, value in config.flags.items() if name not in _NOT_WRITTEN}
    values = with_paths_from(Path.cwd(), values)
    files = {path: _encode(values)}
    public_key = None
    if config.feed_key and config.feed_key.lower() != Unsigned.BY_CHOICE.value:
        public_key = f"{values['feed_key']}.pub"
        files = _key_files(Path(values["feed_key"]), Path(public_key)) | files
    require_outside_store("The configuration file", path, store)
    require_outside_store("The state", values["state"], store)
    if str(path) in (public_key, values.get("feed_key")):
        raise UsageError("The configuration file and the key need different names.")

    for place, content in files.items():
        _create(place, content)
    if not (values.get("list") or values.get("upstream")):
        log.warning(
            "The configuration names no `list` and no `upstream`, so a new mirror would have nothing to fetch."
            ' Add one first. To mirror a category, write a line such as list = ["arxiv:cs.DL"].'
        )
    work = "follow" if config.upstream else "sync"
    named = shlex.join(["--config", str(path)])
    program = shlex.join([sys.executable, "-P", "-m", "mirror_spider"])
    return Initialised(
        config=str(path),
        written=list(map(str, files)),
        public_key=public_key,
        commands=[f"mirror-spider {command} {named}" for command in ("check", work, "status")],
        # The minute is random, so that mirrors do not all come at once. cron reads % as the end of a line.
        cron=f"{random.randrange(60)} 5 * * * {program} {work} {named} --quiet".replace("%", r"\%"),
    )


def initialised_lines(done: Initialised) -> Iterator[str]:
    for file in done.written:
        yield f"Wrote {file}."
    if done.public_key:
        yield f"Give {done.public_key} to partners, who use it as --upstream-key. Keep the private key secret."
    yield "Next, run:"
    for command in done.commands:
        yield f"  {command}"
    yield "To keep the mirror current, add this line with `crontab -e`:"
    yield f"  {done.cron}"


def _encode(values: dict[str, Any]) -> bytes:
    parts = [_HEADER]
    for name in _SHOWN | values:
        comment = textwrap.fill(
            str(OPTIONS[name].description), 110, initial_indent="# ", subsequent_indent="# "
        )
        # JSON's strings, lists and booleans are also TOML's, except for this one character.
        value = json.dumps(values.get(name, _SHOWN.get(name)), ensure_ascii=False).replace("\x7f", r"\u007f")
        parts.append(f"{comment}\n{'' if name in values else '# '}{name} = {value}\n")
    try:
        return "\n".join(parts).encode()
    except UnicodeEncodeError:
        raise UsageError("An option is not valid UTF-8, so a TOML file cannot hold it.") from None


def _key_files(private: Path, public: Path) -> dict[Path, bytes]:
    """Those of the two that are still to be written. A private key that exists is used."""
    files = {}
    if os.path.lexists(private):
        key = load_feed_key(str(private))
    else:
        key = Ed25519PrivateKey.generate()
        files[private] = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    pem = str(public_pem(key)).encode()
    if not os.path.lexists(public):
        files[public] = pem
    elif public.read_bytes() != pem:
        raise UsageError(
            f"{public} exists already, and belongs to another key.", "Give --feed-key another name."
        )
    return files


def _create(path: Path, content: bytes) -> None:
    """Only the owner can read a file with a private key, or with credentials in a URL."""
    text = content.decode()
    is_secret = "PRIVATE KEY" in text or redact(text) != text
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if is_secret else 0o666)
    with open(descriptor, "wb") as file:
        file.write(content)
