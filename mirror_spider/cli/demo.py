"""The demo: the real commands, against a simulated Pith on loopback."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from mirror_spider.cli.output import say
from mirror_spider.config import ENV_PREFIX
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import classify

_MARKER = "SIMULATED.txt"


def run_demo(to: str, invoke: Callable[[list[str]], int]) -> int:
    primary = Path(to)
    if primary.resolve() == Path("mirror").resolve() or "://" in to:
        raise UsageError("The demo's data is simulated, and needs a folder of its own.", "Leave out --to.")
    secondary, files = (primary.with_name(f"{primary.name}-{suffix}") for suffix in ("secondary", "files"))
    _start_afresh(files, primary, secondary)
    # The user's own settings must not send the demo to their bucket or their sources.
    for name in [name for name in os.environ if name.startswith(ENV_PREFIX)]:
        del os.environ[name]

    registry = Registry(papers=40, citations=4)
    registry.key.write_trust_file(files / "simulator-key.json")
    first, second = (
        _write_config(files, name, store) for name, store in (("primary", primary), ("secondary", secondary))
    )
    seed = registry.papers[20]

    def step(story: str, *arguments: str) -> None:
        say()
        say(story)
        say(f"$ mirror-spider {shlex.join(arguments)}")
        if code := invoke(list(arguments)):
            raise MirrorError(f"That step of the demo ended with exit code {code}.")

    say("All data here is SIMULATED: a made-up Pith runs on this machine, with a throw-away key.")
    with Site(registry) as origin, Site(registry) as mirror:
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
        registry.update(seed)
        step(
            "2. Refresh. Every bundle comes signed anew, but only the one with news is rewritten.",
            *("sync", "--refresh-after", "0s", "--hints", "failover", *crawl),
        )
    with Site.static(primary) as upstream:
        step(
            "3. Feed a second mirror from the first, through a plain static web server.",
            *("follow", upstream.url, "--config", second),
        )
    step("4. Audit the first mirror.", "audit", "--config", first)
    step("5. Audit the second.", "audit", "--config", second)

    program = (
        "mirror-spider" if shutil.which("mirror-spider") else sys.argv[0].removeprefix(f"{os.getcwd()}/")
    )
    say()
    say(f"The simulated mirror is in {primary}; open {primary}/index.html in a browser. Try next:")
    for arguments in (["show", seed.number], ["status"], ["serve"]):
        say(f"  {shlex.join([program, *arguments, '--config', first])}")
    say("For the real thing, which contacts pith.science:")
    say(f"  {program} sync DSN7CWMLJYUVK2HBKYVACSSFO5")
    return 0


def _start_afresh(files: Path, *stores: Path) -> None:
    """Clear away an earlier demo, and nothing else."""
    marker = files / _MARKER
    for folder in (*stores, files):
        in_use = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
        if in_use and not (
            marker.exists() and (folder == files or _holds_only_simulated_data(folder, files))
        ):
            raise UsageError(
                f"{folder} exists, and is not an earlier demo's.", "Move it, or give the demo --to FOLDER."
            )
    for folder in (*stores, files):
        shutil.rmtree(folder, ignore_errors=True)
    files.mkdir(parents=True)
    marker.write_text("The settings, key and ledgers of mirror-spider's demo. The next demo deletes them.\n")


def _holds_only_simulated_data(store: Path, files: Path) -> bool:
    key_id = json.loads((files / "simulator-key.json").read_text())["key_id"].encode()
    keys = [item.key for item in FolderStore(store).scan()]
    return all(classify(key) for key in keys) and all(
        key_id in (store / key).read_bytes() for key in keys if key.endswith("bundle.json")
    )


def _write_config(files: Path, name: str, store: Path) -> str:
    path = files / f"{name}.toml"
    settings = {"to": f"../{store.name}", "state": f"{name}-state", "trust": "simulator-key.json"}
    path.write_text(
        "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
    )
    return str(path)
