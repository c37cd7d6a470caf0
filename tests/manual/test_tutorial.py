"""The tutorial's commands, run by a shell as they are printed.

They run outside the checkout, with the `mirror-spider` that TUTORIAL_COMMAND names, or else the one beside this Python.
Environment variables put the simulator in the place of Pith and arXiv, and a free port replaces the tutorial's.
"""

import os
import re
import subprocess
from pathlib import Path

from mirror_spider.simulator import Registry, Site
from tests.support.cli import COMMAND, finish

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)
PORT = "8000"
INSTALLED = Path(os.environ.get("TUTORIAL_COMMAND", COMMAND))


def terminal(script, folder, environment):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(["sh", "-ec", script], cwd=folder, env=environment, **pipes)


def test_the_tutorial_runs_as_written(tmp_path):
    registry = Registry(papers=0)
    listed = [registry.add(arxiv, category="cs.DC") for arxiv in re.findall(r"\d{4}\.\d{5}", BLOCKS[0])]
    in_category = [registry.add(category="cs.DL") for _ in range(3)]
    (serve,) = [block for block in BLOCKS if block.startswith("mirror-spider serve")]
    before, after = BLOCKS[: BLOCKS.index(serve)], BLOCKS[BLOCKS.index(serve) + 1 :]
    folder = tmp_path / "pith-tutorial"

    with Site(registry) as pith:
        environment = os.environ | {
            "PATH": os.pathsep.join([str(INSTALLED.parent), os.environ["PATH"]]),
            "MIRROR_SPIDER_SOURCE": pith.url,
            "MIRROR_SPIDER_ARXIV_METADATA": pith.oai_url,
            "MIRROR_SPIDER_TRUST": str(registry.key.write_trust_file(tmp_path / "key.json")),
            "MIRROR_SPIDER_RATE": "0",
        }
        first = finish(terminal("".join(before), tmp_path, environment))
    assert "3 held" in first.out and listed[0].title in first.out and "0 faults" in first.out

    # Pith is now out of reach, so the partner can only get its papers from this mirror.
    del environment["MIRROR_SPIDER_SOURCE"]
    server = terminal(f"exec {serve}".replace(PORT, "0"), folder, environment)
    try:
        port = re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline().decode())[1]
        exports = re.findall(r"^export .*\n", "".join(before), re.MULTILINE)
        second = finish(terminal("".join(exports + after).replace(PORT, port), folder, environment))
    finally:
        server.terminate()
        finish(server, code=None)

    assert "no difference" in second.out
    assert re.findall(r"partner holds (\d) bundles", second.out) == ["6", "5", "6"]
    held = {path.parent.name for path in folder.glob("partner/pith/*/bundle.json")}
    assert held == {paper.number for paper in listed + in_category}
