"""`verify` of a bag."""

import json
import re
import shutil

import bagit

from mirror_spider.simulator import forge
from tests.support.cli import run


def test_the_command_in_a_bag_passes_it_only_while_it_is_whole(library, registry, tmp_path):
    whole = tmp_path / "deposits/whole"
    library.run("export", whole, "--as", "bagit")
    command = re.search(r"mirror-spider (verify .*)", (whole / "bag-info.txt").read_text())[1].split()
    assert run(*command, cwd=whole).out.endswith("14 valid, 0 invalid.\n")
    assert run("verify", whole.parent, "--trust", library.trust[0]).out.endswith("14 valid, 0 invalid.\n")
    assert "untrusted_key" in run("verify", whole, code=1).out

    bundle = f"data/pith/{registry.papers[0].number}/bundle.json"

    def forged(bag):
        (bag / bundle).write_bytes(forge((bag / bundle).read_bytes()))

    def with_new_manifests(damage):
        def remake(bag):
            damage(bag)
            bagit.Bag(str(bag)).save(manifests=True)

        return remake

    cases = [
        (lambda bag: (bag / bundle).unlink(), bundle, "missing"),
        (forged, bundle, "altered"),
        (lambda bag: shutil.copy(bag / bundle, bag / "data/extra.json"), "data/extra.json", "unlisted"),
        (lambda bag: (bag / "contents.csv").write_text(""), "contents.csv", "altered"),
        (lambda bag: (bag / "bagit.txt").unlink(), "bagit.txt", "missing"),
        (lambda bag: (bag / "snapshot.txt").unlink(), "snapshot.txt", "missing"),
        (lambda bag: (bag / "manifest-sha256.txt").unlink(), "manifest-sha256.txt", "missing"),
        (with_new_manifests(lambda bag: (bag / bundle).unlink()), "snapshot.txt", "mismatch"),
        (with_new_manifests(forged), bundle, None),
    ]
    for index, (damage, path, reason) in enumerate(cases):
        bag = shutil.copytree(whole, tmp_path / str(index))
        damage(bag)
        verdicts = list(map(json.loads, run(*command, "--json", cwd=bag, code=1).out.splitlines()))
        first = next(verdict for verdict in verdicts if not verdict["valid"])
        assert first["input"].endswith(path) and reason in (None, first["reason"])
        assert (verdicts[-1]["kind"], verdicts[-1]["valid"]) == ("bag", False)


def test_a_bag_with_no_snapshot_is_checked_by_the_command_that_it_names(library, registry, tmp_path):
    bag = tmp_path / "bag"
    library.run("export", bag, "--as", "bagit")
    (bag / "snapshot.txt").unlink()
    bagit.Bag(str(bag)).save()
    command = ("verify", "--trust", "public-keys.json", "data")
    run(*command, cwd=bag)
    shutil.rmtree(bag / "data/pith" / registry.papers[0].number)
    assert "missing" in run(*command, cwd=bag, code=1).out


def test_a_bag_passes_on_the_limit_of_a_retired_key(library, registry):
    registry.key.write_trust_file(library.trust[0], not_after="2020-01-31")
    library.run("export", "bag", "--as", "bagit")
    keys = library.home / "bag/public-keys.json"
    assert run("keys", "--json", "--trust", keys).json == library.run("keys").json
    run("verify", library.home / "bag", "--trust", keys)
