"""The browser's verifier and Python's give the same verdicts."""

import base64
import json
import random
import struct
from datetime import UTC, datetime
from importlib import resources

import pytest

from mirror_spider.pith import BadIdentifier, Keyring, Reason, Rejected, canonical_json, parse_json, verify
from mirror_spider.seeds import ShortNumber
from mirror_spider.simulator import Registry, SigningKey
from mirror_spider.simulator.bundle_builder import event_hashes
from mirror_spider.simulator.signer import digest_without
from mirror_spider.web.page import key_entries
from mirror_spider.web.typed import read_typed

pytestmark = pytest.mark.slow

NOW = datetime.now(UTC)
# Playwright's own way of passing values is slow for long lists, so they travel as one string.
FOR_EACH = """async ([work, given]) => {
  const names = ["strict_json", "signatures", "verify", "ids"];
  const library = Object.assign({}, ...await Promise.all(names.map((name) => import(`./${name}.js`))));
  const [documents, keys, now] = JSON.parse(given);
  const each = {
    verify: async (bytes) => (await library.verify(bytes, keys.map(library.readKey), { now })).name,
    canonical: async (bytes) => library.canonical(library.parseJson(bytes)),
    escaped: async (bytes) => [...library.canonicalForms(library.parseJson(bytes))].at(-1),
    seed: async (bytes) => {
      const seed = library.parseSeed(new TextDecoder().decode(bytes));
      return seed && (seed.number ?? `arxiv:${library.spellArxiv(seed.arxiv)}`);
    },
  }[work];
  const results = [];
  for (const text of documents) {
    const bytes = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
    results.push(await each(bytes).catch((error) => error.reason ?? error.stack));
  }
  return JSON.stringify(results);
}"""


@pytest.fixture(scope="module")
def in_browser(browser):
    scripts = resources.files("mirror_spider.web") / "scripts"

    def answer(route):
        name = route.request.url.rpartition("/")[2]
        route.fulfill(path=scripts / name) if name else route.fulfill(content_type="text/html", body="")

    def for_each(work, documents, keys=()):
        given = [
            [base64.b64encode(raw).decode() for raw in documents],
            key_entries(keys),
            NOW.timestamp() * 1000,
        ]
        return json.loads(page.evaluate(FOR_EACH, [work, json.dumps(given)]))

    page = browser.new_page()
    page.route("**/*", answer)
    page.goto("http://127.0.0.1:8000/")  # answered above, with no connection
    return for_each


def in_python(work, raw):
    try:
        return work(raw)
    except Rejected as rejection:
        return str(rejection.reason)


def test_the_conformance_documents_and_the_real_ones(in_browser, pith_data):
    folder = pith_data / "conformance"
    keys = Keyring.builtin().with_keys(json.loads((folder / "key.json").read_bytes()))
    expected = {
        folder / "documents" / name: verdict["reason"]
        for name, verdict in json.loads((folder / "expected.json").read_bytes()).items()
    } | dict.fromkeys((pith_data / "samples").iterdir())
    found = in_browser("verify", [path.read_bytes() for path in expected], keys)
    for (path, reason), verdict in zip(expected.items(), found, strict=True):
        assert verdict == (reason or verify(path.read_bytes(), keys, now=NOW).name), path.name


NUMBERS = (
    "1.0 -0.0 -0 1e-5 0.0001 1E16 1e15 9999999999999998.0 1e22 5e-324 1e-400 1e400 01 1. .5 +1 NaN -Infinity"
)
LETTERS = 'aZ09 "\\/\x00\x1f\x7f\n\u00e9\u2028\ud7ff\ue000\uffff\U00010000\U0001f600[{'


def any_text(rng):
    return "".join(rng.choices(LETTERS, k=rng.randrange(4))) or rng.choice(["", "__proto__", "10", "9"])


def any_value(rng, depth=3):
    match rng.randrange(8 if depth else 6):
        case 0:
            return rng.choice([None, True, False, 0, 1, 1.0, 2, 2.0])
        case 1:
            return rng.randint(-(10**30), 10**30) // 10 ** rng.randrange(30)
        case 2:
            value = struct.unpack("d", rng.randbytes(8))[0]
            return value if value - value == 0 else 0.0
        case 3:
            return round(rng.random(), rng.randrange(1, 17)) * 10.0 ** rng.randint(-8, 23)
        case 4 | 5:
            return any_text(rng)
        case 6:
            return [any_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {any_text(rng): any_value(rng, depth - 1) for _ in range(rng.randrange(6))}


def test_both_read_and_spell_json_alike(in_browser):
    rng = random.Random(1)
    texts = [f"[{number}]" for number in (*NUMBERS.split(), "9" * 4300, "9" * 4301)]
    texts += [
        "",
        " ",
        "[1,]",
        '{"a":1,}',
        '{"a":1,"\\u0061":2}',
        '"\\ud800"',
        '"\\ud83d\\ude00"',
        '"\\x"',
        "1 2",
    ]
    texts += ["[" * depth + "]" * depth for depth in (64, 65)] + ['["' + "[" * 99 + '"]', "\ufeff\ufeff1"]
    documents = [text.encode() for text in texts] + [b'"\xff"', b'"\xed\xa0\x80"']
    for _ in range(1500):
        text = json.dumps([any_value(rng)], ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        documents.append(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"])))
        cut = rng.randrange(len(text))
        documents.append((text[:cut] + rng.choice(["", *'",:[}\\e-0 ']) + text[cut + 1 :]).encode())
    for raw, found in zip(documents, in_browser("canonical", documents), strict=True):
        assert found == in_python(lambda raw: canonical_json(parse_json(raw)).decode(), raw), raw
    for raw, found in zip(documents, in_browser("escaped", documents), strict=True):
        assert found == in_python(lambda raw: canonical_json(parse_json(raw), escaped=True).decode(), raw), (
            raw
        )


def test_both_accept_either_form_of_json(in_browser):
    registry = Registry()
    keys = Keyring.builtin().with_keys(registry.key.public())
    for form in ("plain", "escaped"):
        paper = registry.add(form=form, category="cs.\u00c9")
        documents = [build(paper) for build in (registry.bundle, registry.record, registry.citation_record)]
        assert in_browser("verify", documents, keys) == [paper.number, paper.number, paper.arxiv]
        changed = [raw.replace("\U0001d400".encode(), "\U0001d401".encode()) for raw in documents[::2]]
        assert in_browser("verify", changed, keys) == ["digest_mismatch"] * 2


def places(value, depth):
    for name in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, name
        if depth > 1 and isinstance(value[name], dict | list):
            yield from places(value[name], depth - 1)


def test_both_judge_changed_documents_alike(in_browser):
    """One value of each is changed. Some hashes are then renewed, so that the later checks are reached too."""
    rng, registry = random.Random(2), Registry(papers=2, citations=1, key=SigningKey(seed=1))
    paper, other = registry.papers[1], registry.papers[0]
    keys = Keyring.builtin().with_keys(registry.key.public())
    likely = [
        other.pith_number,
        "2999-01-01",
        "2026-02-30T00:00:00Z",
        "2026-01-02 03:04+05:30",
        "2.0",
        "A" * 86 + "==",
    ]

    def change(tree):
        # Often near the top, or the many descriptive fields would crowd out those that are checked.
        parent, name = rng.choice(list(places(tree, depth=rng.choice([1, 2, 3, 9]))))
        if rng.random() < 0.3:
            del parent[name]
        else:
            parent[name] = rng.choice([any_value(rng, 1), rng.choice(likely)])

    def change_and_rehash(tree):
        events, state = list(tree["events"]), tree["state"]
        change(tree)
        if rng.random() < 0.7:
            for event in events:
                event |= event_hashes(event)
            state["state_sha256"] = digest_without(state, "state_sha256")

    def changed_after_signing(raw):
        change(tree := json.loads(raw))
        return json.dumps(tree).encode()

    documents = [registry.bundle(paper, edit=change_and_rehash) for _ in range(600)]
    documents += [build(paper, key=SigningKey()) for build in (registry.bundle, registry.record)]
    for build in (registry.bundle, registry.record, registry.citation_record):
        documents += [changed_after_signing(build(paper)) for _ in range(100)]
    expected = [in_python(lambda raw: verify(raw, keys, now=NOW).name, raw) for raw in documents]
    for raw, found, verdict in zip(documents, in_browser("verify", documents, keys), expected, strict=True):
        assert found == verdict, raw
    unreached = {Reason.TOO_LARGE, Reason.TOO_DEEP, Reason.NOT_JSON, Reason.DUPLICATE_KEY}
    assert set(expected) >= {paper.number, *Reason} - unreached


def test_both_judge_integrity_reports_alike(in_browser, pith_data):
    real = json.loads((pith_data / "integrity-report.completed.json").read_bytes())
    documents, papers = [], []
    for line in (pith_data / "integrity-events.jsonl").read_bytes().splitlines():
        event = json.loads(line)
        papers.append(event["payload"]["arxiv_id"])
        tree = real | {"arxiv_id": papers[-1], "pith_number": papers[-1], "events": [event]}
        documents.append(json.dumps(tree).encode())
    for index, _ in enumerate(places(real, depth=9)):
        for value in (None, "1904.01631", "2999-01-01", [], {}):
            tree = json.loads(json.dumps(real))
            parent, name = list(places(tree, depth=9))[index]
            parent[name] = value
            documents.append(json.dumps(tree).encode())
    keys = Keyring.builtin()
    expected = [in_python(lambda raw: verify(raw, keys, now=NOW).name, raw) for raw in documents]
    assert in_browser("verify", documents, keys) == expected
    assert expected[: len(papers)] == papers and {"bad_signature", "wrong_record", "from_future"} < set(
        expected
    )


def test_both_limit_keys_alike(in_browser):
    registry, inner = Registry(papers=1), SigningKey()

    def wrong_event_signature_under(listed):
        def edit(tree):
            tree["public_keys"].append(listed)
            tree["events"][0]["signature"]["key_id"] = inner.key_id

        return registry.bundle(registry.papers[0], edit=edit)

    weak = ["01" + "00" * 31, "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a"]
    flaws = [{}, {"algorithm": "rsa"}, {"revoked": 1}, {"not_after": "soon"}, {"public_key_hex": "ab" * 32}]
    flaws += [{"public_key_b64": None, "public_key_hex": raw} for raw in (*weak, "02" + "00" * 31)]
    documents = [wrong_event_signature_under(inner.public() | flaw) for flaw in flaws]
    own = registry.key.public()
    for trusted in (
        own,
        own | {"revoked": True},
        own | {"not_after": "2020-01-01"},
        [own, inner.public() | {"revoked": True}],
    ):
        keys = Keyring.builtin().with_keys(trusted)
        expected = [
            in_python(lambda raw, keys=keys: verify(raw, keys, now=NOW).name, raw) for raw in documents
        ]
        assert in_browser("verify", documents, keys) == expected


def test_both_read_seeds_alike(in_browser):
    number = "DSN7CWMLJYUVK2HBKYVACSSFO5"
    typed = [
        *(
            "1904.01631",
            " arXiv:1904.01631v2 ",
            "arXiv: 1904.01631 v2 [cs.DC]",
            "hep\u2011th/9802116",
            "q-bio/0401001",
        ),
        *(
            "math.GT/0309136v1",
            "https://arxiv.org/abs/1904.01631v1?x=1",
            "arxiv.org/pdf/hep-th/9802116v2.pdf",
        ),
        *(
            "10.48550/arXiv.1904.01631",
            "https://doi.org/10.48550%2FarXiv.1904.01631",
            "doi:10.48550/ARXIV.0704.0001",
        ),
        *(
            number,
            f"pith:2019:{number}".lower(),
            "pith:DSN7CWML",
            number[:12],
            f"https://pith.science/pith/{number}",
        ),
        *(f"https://m.example/a/.well-known/pith/{number}/bundle.json", f"pith.science/pith/{number}.json"),
        *(
            "https://pith.science/paper/1904.01631",
            "https://pith.science/api/pith-number/resolve?arxiv=1904.01631",
        ),
        *(
            "1904.1631",
            "1913.01631",
            "10.1000/xyz",
            number[:9],
            "sparse graphs",
            "../feed",
            "javascript:alert(1)",
        ),
        *('"1904.01631"', "(1904.01631v2).", f"“{number}”,", "[1904.01631]", "1904.01631 [cs.DC].", "..."),
        *(
            "https://m.example/record.html?id=hep-th%2F9802116",
            "http://m.example/a/search?q=1904.01631&page=2",
        ),
        *(
            "https://m.example/paper/1904.01631v1",
            f"<https://m.example/pith/{number}/>",
            "m.example/search?q=a+b",
        ),
        *("2019arXiv190401631T", "https://ui.adsabs.harvard.edu/abs/1998hep.th....2116W/abstract"),
        *("https://www.alphaxiv.org/overview/1904.01631v2", "https://huggingface.co/papers/1904.01631"),
        *("https://scirate.com/arxiv/1904.01631", "https://ar5iv.labs.arxiv.org/html/hep-th/9802116"),
        "https://m.example/pith/1904.01631",
    ]

    def target(text):
        try:
            seed = read_typed(text)
        except BadIdentifier:
            return None
        return seed.prefix if isinstance(seed, ShortNumber) else seed.target

    found = in_browser("seed", [text.encode() for text in typed])
    assert dict(zip(typed, found, strict=True)) == {text: target(text) for text in typed}
