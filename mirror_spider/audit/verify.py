"""The work of `verify`: a verdict on each file or URL. Nothing is stored."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from typing import cast

from mirror_spider.audit.packages import BagCheck, PackageVerdict, is_bag, verify_snapshot
from mirror_spider.config import Config
from mirror_spider.crawl.one_bundle import fetch_bundle
from mirror_spider.errors import UsageError
from mirror_spider.feed.signing import load_upstream_key
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.local_files import LocalFile, find_files
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.verdict import DocumentVerdict, judge, judge_stored
from mirror_spider.net.fetch import FetchError
from mirror_spider.pith import BadIdentifier, Key, Keyring, Kind
from mirror_spider.seeds import Seed, is_never_fetched, parse_seed
from mirror_spider.snapshots.snapshot_file import looks_like_snapshot
from mirror_spider.stop import Stop
from mirror_spider.store.layout import Role, document_key_in, is_history
from mirror_spider.text import redact
from mirror_spider.urls import is_http, split_credentials
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec
from mirror_spider.workers.task import FetchFile

_VERIFIABLE = (*Kind, Role.BUNDLE_COPY, Role.HISTORY)


def verify_inputs(config: Config, inputs: Sequence[str]) -> Iterator[DocumentVerdict | PackageVerdict]:
    keys = load_keys(config.trust)
    signers = [load_upstream_key(file) for file in config.upstream_key]
    for text in inputs:
        _check_input(text, config)
    spec = worker_spec(config, named_urls=inputs)
    with closing(Workers(config, spec, Stop())) as workers:
        for text in inputs:
            if is_http(text):
                yield _verify_url(workers, text, keys, config)
            elif text == "-":
                yield _verify_stream("-", cast(BufferedReader, sys.stdin.buffer), keys, signers)
            else:
                yield from _verify_files(text, keys, signers)


def _check_input(text: str, config: Config) -> None:
    if not is_http(text):
        if text != "-" and not os.path.exists(text):
            raise UsageError(f"There is no file or folder {text}.", "For a record in a mirror, use `show`.")
        return
    if config.offline:
        raise UsageError(f"{redact(text)} cannot be fetched with --offline.")
    try:
        split_credentials(text)
    except ValueError as error:
        raise UsageError(f"{redact(text)} is not a URL: {error}.") from None
    if is_never_fetched(text):
        raise UsageError(f"{redact(text)} names a paper, not a Pith document.", "Use `sync` and then `show`.")


def _verify_files(
    text: str, keys: Keyring, signers: Sequence[Key]
) -> Iterator[DocumentVerdict | PackageVerdict]:
    root = Path(text)
    # Bags of release 0.1 tell their readers to verify `data`, which cannot show by itself what is missing.
    if root.name == "data" and is_bag(root.parent):
        root = root.parent

    @lru_cache(maxsize=64)
    def bag_around(folder: Path) -> Path | None:
        if is_bag(folder):
            return folder
        return None if folder == root else bag_around(folder.parent)

    found = False
    bags = set()
    for file in find_files(root, _VERIFIABLE):
        found = True
        bag = None if file.path == root else bag_around(file.path.parent)
        if bag is None:
            yield _verify_file(text if file.path == root else str(file.path), file, keys, signers)
        elif bag not in bags:
            bags.add(bag)
            with closing(BagCheck(bag, keys, signers)) as check:
                yield from check.verdicts()
            if bag == root:
                return
    if not found:
        raise UsageError(f"There are no documents in {text}.")


def _verify_file(
    label: str, file: LocalFile, keys: Keyring, signers: Sequence[Key]
) -> DocumentVerdict | PackageVerdict:
    try:
        if file.key:
            return judge_stored(label, file.key, file.read(), keys)
        if file.error:
            raise file.error
        with file.path.open("rb") as stream:
            return _verify_stream(label, stream, keys, signers)
    except OSError as error:
        return DocumentVerdict(label, reason="unreadable", detail=f"cannot be read ({error.strerror})")


def _verify_stream(
    label: str, stream: BufferedReader, keys: Keyring, signers: Sequence[Key]
) -> DocumentVerdict | PackageVerdict:
    if looks_like_snapshot(stream.peek()):
        return verify_snapshot(label, stream, signers)
    return judge(label, stream.read(LIMITS.document_bytes + 1), keys)


def _verify_url(workers: Workers, text: str, keys: Keyring, config: Config) -> DocumentVerdict:
    label = redact(text)
    try:
        verdict = _fetch_and_judge(workers, split_credentials(text)[0], keys, config.timeout)
    except FetchError as error:
        return DocumentVerdict(label, reason=error.reason, detail=error.detail)
    if verdict is None:
        return DocumentVerdict(label, reason="not_found", detail="the server has no such document")
    return replace(verdict, input=label)


def _fetch_and_judge(workers: Workers, url: str, keys: Keyring, timeout: float) -> DocumentVerdict | None:
    expect, kind = None, None
    with suppress(BadIdentifier):
        seed = parse_seed(url)
        if isinstance(seed, Seed) and seed.source:
            if url.rstrip("/").upper().endswith(seed.target):  # a record's page stands for its bundle
                bundle = fetch_bundle(workers, seed.source, seed.target, keys, timeout)
                return bundle.verdict if bundle else None
            expect = arxiv_in(seed.target) or seed.target
            # A record is only partly signed, and must not pass for the bundle that was asked for.
            kind = Kind(seed.kind or Kind.BUNDLE)
    reply = workers.fetch(FetchFile(url, LIMITS.document_bytes, timeout))
    if reply is None:
        return None
    key = document_key_in(url)
    if key and is_history(key):
        return judge_stored(url, key, reply.body, keys)
    return judge(url, reply.body, keys, expect, kind=kind, from_network=True)
