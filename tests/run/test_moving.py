"""The manual's steps for moving a mirror, with its own commands."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import Mirror, run
from tests.support.damage import documents, numbers
from tests.support.s3 import ACCESS_KEY, SECRET_KEY

MANUAL = Path(__file__).parents[2] / "docs" / "moving.md"


def commands_of_the_move():
    section = MANUAL.read_text().partition("## Move a mirror")[2]
    return [block.strip().splitlines() for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL)]


@pytest.mark.skipif(not shutil.which("rclone"), reason="rclone is not installed")
def test_a_mirror_moves_from_a_folder_to_a_bucket(mirror, follower, registry, origin, minio_bucket, tmp_path):
    changed, withdrawn, new = registry.papers[:3]
    mirror.state = None
    mirror.run("sync", *numbers([changed, withdrawn]))
    registry.update(changed, record=True)
    mirror.run("sync", changed.number)
    mirror.run("withdraw", withdrawn.number)
    follower.run("follow", mirror.folder)
    before, shown = mirror.run("status").json, mirror.run("show", changed.number).json

    copying, checking = commands_of_the_move()
    remote = {"TYPE": "s3", "PROVIDER": "Minio", "ENDPOINT": minio_bucket.endpoint}
    remote |= {"ACCESS_KEY_ID": ACCESS_KEY, "SECRET_ACCESS_KEY": SECRET_KEY}
    environment = {f"RCLONE_CONFIG_NEW_{name}": value for name, value in remote.items()} | {"HOME": tmp_path}
    for line in copying:
        line = line.replace("/srv/pith", str(mirror.folder)).replace("new:pith", f"new:{minio_bucket.name}")
        subprocess.run([shutil.which("rclone"), *shlex.split(line)[1:]], env=environment, check=True)
    settings = tmp_path / "mirror.toml"
    settings.write_text(
        f'to = "{minio_bucket.url}"\nendpoint-url = "{minio_bucket.endpoint}"\nstate = "{before["state"]}"\n'
        f'trust = ["{mirror.trust[0]}"]\nsource = ["{origin.url}"]\nrate = 0\n'
    )
    for line in checking:
        assert "warning" not in run(*shlex.split(line)[1:], "--config", settings).err

    moved = Mirror(tmp_path, registry, origin, bucket=minio_bucket)
    moved.state = before["state"]
    assert documents(moved) == documents(mirror)
    after = moved.run("status").json
    assert all(after[name] == before[name] for name in ("mirror_id", "held", "withdrawn", "feed_serial"))
    assert moved.run("show", changed.number).json["first_stored"] == shown["first_stored"]

    shutil.rmtree(mirror.folder)
    moved.run("sync", new.number)
    moved.run("restore", withdrawn.number)
    follower.run("follow", minio_bucket.url, "--upstream-endpoint-url", minio_bucket.endpoint)
    assert documents(follower) == documents(moved) and len(moved.held()) == 3
