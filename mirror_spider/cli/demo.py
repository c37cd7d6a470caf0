"""The demo: the real commands, against a simulated Pith on loopback."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from mirror_spider.config import ENV_PREFIX
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.pith import Level
from mirror_spider.simulator import Paper, Registry, Site, faults
from mirror_spider.store.layout import PRIVATE, Role, classify, document_of

_MARKER = "SIMULATED.txt"
_KEY = "simulator-key.json"
_OWN_FILES = (_MARKER, _KEY, "primary.toml", "primary-state", "secondary.toml", "secondary-state")


def run_demo(to: str, invoke: Callable[[list[str]], int], say: Callable[[str], None]) -> int:
    primary = Path(to)
    is_in_default_mirror = primary.resolve().is_relative_to(Path("mirror").resolve())
    if primary.name in ("", "..") or is_in_default_mirror or "://" in to:
        raise UsageError("The demo's data is simulated, and needs a folder of its own.", "Leave out --to.")
    secondary = primary.with_name(f"{primary.name}-secondary")
    files = primary.with_name(f"{primary.name}-files")
    _start_afresh(files, primary, secondary)
    # The user's own settings must not send the demo to their bucket or their sources.
    for name in [name for name in os.environ if name.startswith(ENV_PREFIX)]:
        del os.environ[name]

    registry = Registry(papers=40, citations=4)
    registry.add(category="cs.LG", form="escaped")
    for _ in range(3):
        registry.add(category="cs.LG", in_pith=False)
    registry.key.write_trust_file(files / _KEY)
    first = _write_config(files, "primary", primary)
    second = _write_config(files, "secondary", secondary)
    seed = registry.papers[20]
    registry.add_finding(seed)
    registry.rescind(seed, registry.add_finding(seed, severity="advisory"))
    registry.cite(seed, "10.5555/retracted")
    registry.add_notice("10.5555/retracted")

    def step(story: str, *arguments: str) -> None:
        say("")
        say(story)
        say(f"$ mirror-spider {shlex.join(arguments)}")
        if code := invoke(list(arguments)):
            raise MirrorError(f"That step of the demo ended with exit code {code}.")

    say("All data here is SIMULATED: a made-up Pith and arXiv run on this machine, with a throw-away key.")
    with Site(registry) as origin, Site(registry) as mirror, Site(registry) as arxiv:
        registry.hints = origin.mirrors = [mirror.url]
        mirror.freeze()
        origin.fail(f"{seed.number}/bundle.json", faults.forged())
        crawl = ["--source", origin.url, "--allow-host", mirror.host, "--rate", "50", "--config", first]
        step(
            "1. Mirror a paper and its neighbours. The source serves a forged bundle for that paper;"
            " it is rejected, and made good from a hinted mirror.",
            *("sync", f"arxiv:{seed.arxiv}", "--depth", "1", *crawl),
        )
        origin.heal()
        step(
            "2. Mirror a whole category. arXiv's metadata lists its papers and gives their numbers;"
            " Pith lacks three of them.",
            *("sync", "--list", "arxiv:cs.LG", "--arxiv-metadata", arxiv.oai_url, "--hints", "none", *crawl),
        )
        registry.update(seed)
        step(
            "3. Refresh. Every bundle comes signed anew, but only the one with news is rewritten.",
            *("sync", "--refresh-after", "0s", "--hints", "failover", *crawl),
        )
    with Site.static(primary) as upstream:
        step(
            "4. Feed a second mirror from the first, through a plain static web server.",
            *("follow", upstream.url, "--config", second),
        )
    step("5. Audit the first mirror.", "audit", "--config", first)
    step("6. Audit the second.", "audit", "--config", second)

    _suggest_next_steps(primary, first, seed, say)
    return 0


def _suggest_next_steps(primary: Path, config_file: str, seed: Paper, say: Callable[[str], None]) -> None:
    program = _program()
    say("")
    say(f"The simulated mirror is in {primary}. Try next; `serve` opens it to a browser:")
    for arguments in (
        ["list", "--category", "cs.LG"],
        ["search", seed.title.split()[0].lower()],
        ["show", seed.number],
        ["changes"],
        ["notices"],
        ["status"],
        ["serve"],
    ):
        say(f"  {program} {shlex.join([*arguments, '--config', config_file])}")
    say("For the real thing, which contacts pith.science and, for a category, arXiv:")
    say(f"  {program} sync DSN7CWMLJYUVK2HBKYVACSSFO5")
    say(f"  {program} sync --list arxiv:cs.DL --limit 100")


def _program() -> str:
    """How the user can run this command again."""
    if shutil.which("mirror-spider"):
        return "mirror-spider"
    words = [sys.executable, "-m", "mirror_spider"] if sys.argv[0].endswith(".py") else sys.argv[:1]
    return shlex.join(word.removeprefix(f"{os.getcwd()}/") for word in words)


def _start_afresh(files: Path, *stores: Path) -> None:
    """Clear away an earlier demo, and nothing else."""
    for folder in (*stores, files):
        if folder.is_symlink() or (folder.exists() and not _is_disposable(folder, files)):
            raise UsageError(
                f"{folder} exists, and is not just an earlier demo's.",
                "Move it, or give the demo --to FOLDER.",
            )
    for folder in (*stores, files):
        if folder.exists():
            shutil.rmtree(folder)
    files.mkdir(parents=True)
    (files / _MARKER).write_text(
        "The settings, key and ledgers of mirror-spider's demo. The next demo deletes them.\n"
    )


def _is_disposable(folder: Path, files: Path) -> bool:
    if not folder.is_dir():
        return False
    if not any(folder.iterdir()):
        return True
    if not (files / _MARKER).exists():
        return False
    if folder == files:
        return all(path.name in _OWN_FILES for path in files.iterdir())
    try:
        key_id = json.loads((files / _KEY).read_bytes())["key_id"].encode()
    except (OSError, ValueError, KeyError):
        return False
    if not (folder / PRIVATE).is_dir():
        return False
    return all(_is_from_the_demo(folder, path, key_id) for path in folder.rglob("*") if not path.is_dir())


def _is_from_the_demo(mirror: Path, path: Path, key_id: bytes) -> bool:
    """Whether a file belongs to a mirror and, if it is signed, names the earlier demo's key."""
    key = path.relative_to(mirror).as_posix()
    place = classify(key)
    if place is None:
        return False
    document = document_of(key)
    if document is None or place[0] == Role.STATE or document.kind.level == Level.CHECKSUMMED:
        return True
    return key_id in path.read_bytes()


def _write_config(files: Path, name: str, store: Path) -> str:
    path = files / f"{name}.toml"
    settings = {"to": f"../{store.name}", "state": f"{name}-state", "trust": _KEY}
    path.write_text(
        "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
    )
    return str(path)
