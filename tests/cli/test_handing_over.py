"""The life of a library's mirror, from `init` to a colleague who knows only the configuration file."""

from collections import Counter
from datetime import timedelta

import pytest

from mirror_spider.simulator import Registry, Site
from mirror_spider.store.base import Write
from mirror_spider.store.layout import HISTORY
from tests.support.cli import Mirror, run
from tests.support.damage import documents, numbers
from tests.support.s3 import Bucket


@pytest.mark.slow
def test_a_mirror_is_set_up_shared_narrowed_moved_and_handed_over(tmp_path, minio_server):
    registry = Registry(papers=0)
    old, new = Bucket(minio_server), Bucket(minio_server)
    lists = {"arxiv:cs.DL": [], "arxiv:cs.IR": [], str(tmp_path / "reading.csv"): []}
    digital, retrieval, private = lists.values()
    lacking = Counter()

    def publish_papers():
        registry.today += timedelta(days=1)
        digital.extend(registry.add(category="cs.DL") for _ in range(4))
        retrieval.extend(registry.add(category="cs.IR") for _ in range(3))
        private.append(registry.add(category="hep-th"))
        registry.add(category="math.CO")  # in no list
        registry.add(category="cs.DL", in_pith=False)
        lacking["arxiv:cs.DL"] += 1
        (tmp_path / "reading.csv").write_text("".join(["paper\n", *(f"{each.arxiv}\n" for each in private)]))

    def ours(*arguments, **options):
        return run(*arguments, "--config", tmp_path / "pith.toml", "--json", cwd="/", **options).json

    def partners(*arguments):
        return run(*arguments, "--config", tmp_path / "partner.toml", "--json", cwd="/").json

    with Site(registry) as pith:
        trust = registry.key.write_trust_file(tmp_path / "key.json")
        common = ("--trust", trust, "--rate", "0", "--arxiv-metadata", pith.oai_url)
        run(
            *("init", "pith.toml", *old.args, *common, "--source", pith.url, "--feed-key", "feed.pem"),
            *("--list", "arxiv:cs.DL", "--list", "arxiv:cs.IR", "--about", "The Library"),
            cwd=tmp_path,
        )
        publish_papers()
        run("check", "--config", "pith.toml", "--offline", cwd=tmp_path)
        assert ours("sync")["problem_count"] == 0
        ours("sync", "--list", tmp_path / "reading.csv")

        publish_papers()
        registry.update(digital[0])
        registry.touch(digital[0])
        assert ours("sync")["counts"]["updated"] == 1

        upstream = ("--upstream", old.args[1], "--upstream-endpoint-url", old.args[3])
        run("init", "partner.toml", *upstream, "--upstream-key", "feed.pem.pub", *common, cwd=tmp_path)
        partners("follow")
        library, partner = Mirror(tmp_path / "old", bucket=old), Mirror(tmp_path)
        assert documents(partner) == documents(library) and partner.keys(HISTORY)

        taken_down = digital.pop()
        ours("withdraw", taken_down.arxiv)
        ours("sync", "--category", "cs.DL,hep-th")
        ours("prune", "--yes")
        partners("follow")
        assert library.held() == set(numbers(digital + private))
        assert partner.held() == set(numbers(digital + retrieval + private))

        before, moved = documents(library), Mirror(tmp_path / "new", bucket=new)
        moved.store.put_many([Write(key, library.store.read(key)) for key in library.keys()])  # noqa: SIM118
        library.store.delete_many(library.keys())
        for file in (tmp_path / "pith.toml", tmp_path / "partner.toml"):
            file.write_text(file.read_text().replace(old.args[1], new.args[1]))

        colleague = {"env": {"HOME": tmp_path / "colleague", "XDG_STATE_HOME": tmp_path / "colleague"}}
        publish_papers()
        ours("sync", **colleague)
        assert ours("audit", **colleague)["fault_count"] == 0
        status = ours("status", **colleague)
        partners("follow")

    assert documents(moved).items() >= before.items()
    assert moved.held() == set(numbers(digital + private)) and moved.held() <= partner.held()
    assert taken_down.number not in partner.held() and status["withdrawn"]
    assert not any(b"reading.csv" in moved.store.read(key) for key in moved.keys())  # noqa: SIM118

    left_out = {"arxiv:cs.DL": 1, "arxiv:cs.IR": len(retrieval)}
    retrieval.clear()
    counted = {each["name"]: each for each in status["lists"]}
    assert counted.keys() == lists.keys()
    for name, papers in lists.items():
        expected = {"held": len(papers), "missing": lacking[name], "left_out": left_out.get(name, 0)}
        expected |= {"listed": sum(expected.values()), "pending": 0, "failing": 0}
        assert {field: counted[name][field] for field in expected} == expected
    sizes = [item.size for item in moved.store.scan()]
    assert (status["objects"], status["bytes"]) == (len(sizes), sum(sizes))
    assert (status["about"], status["last_audit"]["faults"], status["outside_scope"]) == ("The Library", 0, 0)
