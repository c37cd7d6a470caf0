"""Lists as `backfill` sees them: the papers that it would ask for, and its limits."""

import json
import re


def test_the_shared_samples_give_their_ids(mirror, pith_data):
    expected, files = [], []
    for folder in (pith_data.parent / "lists", pith_data.parent / "lists/more"):
        for name, ids in json.loads((folder / "expected.json").read_text()).items():
            files.append(folder / name)
            expected += ids
    result = mirror.run("backfill", *files, "--dry-run", "--export", "left.txt")
    listed = re.findall(r"(?m)^arxiv:(\S+)", (mirror.home / "left.txt").read_text())
    assert listed == list(dict.fromkeys(expected))
    assert result.json["rows"]["unreadable"] == 0


def test_ranges_that_name_more_papers_than_exist_are_refused(mirror):
    (mirror.home / "ranges.txt").write_text("arxiv:2412.00001..2412.99999\n" * 1000)
    assert "arxiv:YYMM" in mirror.run("backfill", "ranges.txt", text=True, code=2).err
