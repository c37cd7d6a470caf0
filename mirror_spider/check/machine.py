"""`check` on this machine: its SQLite, libraries, disk, authorities and environment."""

import os
import sqlite3
import ssl
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib import metadata
from pathlib import Path

import psutil
from packaging.requirements import Requirement

from mirror_spider.check.check_result import CheckResult
from mirror_spider.errors import Exit
from mirror_spider.net.fetch import FetchError
from mirror_spider.net.proxies import address_of, proxy_for
from mirror_spider.net.tls import named_authorities, system_authorities
from mirror_spider.urls import origin_of

_OLDEST_SQLITE = (3, 34)
_NETWORK_FILE_SYSTEMS = {
    *("9p", "afpfs", "afs", "beegfs", "ceph", "cifs", "glusterfs", "gpfs", "lustre", "nfs", "nfs4"),
    *("rclone", "s3fs", "smb3", "smbfs", "sshfs", "webdav"),
}


def check_sqlite() -> Iterator[CheckResult]:
    fix = "Use a Python with another SQLite, such as conda-forge's or uv's."
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        detail = f"It is {sqlite3.sqlite_version}, and the ledger needs {'.'.join(map(str, _OLDEST_SQLITE))}."
        yield CheckResult("SQLite", detail, fix, Exit.BROKEN)
    else:
        yield CheckResult("SQLite", sqlite3.sqlite_version)
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("CREATE VIRTUAL TABLE trial USING fts5(words)")
    except sqlite3.OperationalError:
        yield CheckResult("SQLite: FTS5", "It is missing. Crawls work, but `list` and `search` do not.", fix)
    else:
        yield CheckResult("SQLite: FTS5", "It is there.")


def check_libraries() -> CheckResult:
    """Installing something else into the same environment can replace a library, and pip only warns."""
    unmet = []
    for wanted in map(Requirement, metadata.requires("mirror-spider") or ()):
        if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
            continue
        version = next((found.version for found in metadata.distributions(name=wanted.name)), None)
        if version is None or not wanted.specifier.contains(version, prereleases=True):
            unmet.append(f"{wanted.name}{wanted.specifier} (found: {version or 'none'})")
    if not unmet:
        return CheckResult("libraries", "Each has a version that mirror-spider asks for.")
    fix = "Install mirror-spider again, in an environment of its own."
    return CheckResult("libraries", f"It needs {', '.join(unmet)}.", fix, Exit.BROKEN)


def check_file_system(state: Path) -> CheckResult:
    name = "state: file system"
    folder = state.resolve()
    # Of two mounts at one point, the later hides the earlier.
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((kinds[above] for above in (folder, *folder.parents) if above in kinds), "an unknown kind")
    if kind.removeprefix("fuse.") not in _NETWORK_FILE_SYSTEMS:
        return CheckResult(name, f"{folder} is on {kind}.")
    detail = f"{folder} is on {kind}. Over a network, SQLite's write-ahead log can corrupt the ledger."
    return CheckResult(name, detail, "Point --state at a local disk; with --state s3://, XDG_STATE_HOME.")


def check_authorities() -> CheckResult:
    name = "TLS authorities"
    named = named_authorities()
    file = named.get("SSL_CERT_FILE")
    if file:
        try:
            ssl.create_default_context(cafile=file)
        except OSError as error:
            cause = "it holds no certificate in PEM" if isinstance(error, ssl.SSLError) else error.strerror
            detail = f"SSL_CERT_FILE names {file}, which cannot be used: {cause}."
            return CheckResult(name, detail, "Correct the variable, or unset it.", Exit.USAGE)
    places = " and ".join(named.values()) or system_authorities()
    if places:
        return CheckResult(name, f"Those in {places}.")
    return CheckResult(name, "This Python has none of its own, so those of certifi are used.")


def check_proxies(sites: Iterable[str]) -> Iterator[CheckResult]:
    """Which proxy each site is reached through, if the environment names any proxy."""
    kinds = urllib.request.getproxies().keys() & {"http", "https", "all"}
    if not kinds:
        return
    for origin in dict.fromkeys(map(origin_of, sites)):
        name = f"proxy for {origin}"
        scheme = origin.partition(":")[0]
        try:
            proxy = proxy_for(origin)
        except FetchError as error:
            yield CheckResult(
                name, f"{error.detail}.", "Correct it, or add the host to no_proxy.", Exit.USAGE
            )
            continue
        if proxy:
            yield CheckResult(name, f"{address_of(proxy)}. Set the same variables for cron or the service.")
        elif kinds & {scheme, "all"}:
            yield CheckResult(name, "None: it is this machine, or no_proxy names it.")
        else:
            fix = f"Set {scheme}_proxy too, if it cannot be reached directly."
            yield CheckResult(name, f"None: the proxy that is set is not for {scheme}.", fix)


def check_s3_environment() -> Iterator[CheckResult]:
    if os.environ.get("AWS_SESSION_TOKEN"):
        yield CheckResult(
            "S3 credentials",
            "AWS_SESSION_TOKEN is set: these credentials will expire, and a run cannot renew them.",
            "Use a role, a profile with credential_process, or keys that last.",
        )
    if urllib.request.getproxies().keys() & {"https", "all"} == {"all"}:
        yield CheckResult(
            "proxy for S3",
            "all_proxy is set, but boto3 ignores it.",
            "Set https_proxy, if S3 needs the proxy.",
        )


def check_metrics_file(file: str) -> CheckResult:
    path = Path(file).expanduser().absolute()
    folder = next(parent for parent in path.parents if os.path.exists(parent))
    is_folder_writable = folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)
    is_in_the_way = os.path.exists(path) and not os.path.isfile(path)
    if is_folder_writable and not is_in_the_way:
        return CheckResult("metrics file", str(path))
    return CheckResult("metrics file", f"{path} cannot be written.", "Check --metrics-file.", Exit.BROKEN)
