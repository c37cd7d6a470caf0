"""The `Store` interface on a bucket.

- An object's version is its ETag.
- `expect` is sent as a condition of the PUT. Where the provider refuses or ignores conditions, the key is read first.
- A PUT whose reply was lost conflicts with itself on the next try. So a conflict after a retry is checked by reading.
- The fence is asked before each try of a write or a delete.
- A reply that lacks what every S3 server sends is never taken for a success, a missing key or an empty listing.
"""

import copy
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from botocore.exceptions import ClientError

from mirror_spider.dates import parse_http_date
from mirror_spider.errors import MirrorError, StoreError
from mirror_spider.limits import LIMITS, MIB, Limits
from mirror_spider.pith import Kind
from mirror_spider.store import disk
from mirror_spider.store.base import ABSENT, ANY, Listed, Opened, Store, Stored, Write
from mirror_spider.store.guard import StoreGuard
from mirror_spider.store.layout import PRIVATE, cache_control, classify, content_type
from mirror_spider.store.names import check_key, check_prefix, normal_address, split_s3
from mirror_spider.store.s3.body import BLOCK_BYTES, send_body
from mirror_spider.store.s3.bucket import BucketSettings, delete_old_versions, read_settings
from mirror_spider.store.s3.connection import BucketClients, BucketConnection, RetryPolicy
from mirror_spider.store.s3.failures import NotS3, code_of, header_of, is_refusal, status_of
from mirror_spider.store.s3.window import UploadWindow

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import GetObjectOutputTypeDef

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

PROBES = PRIVATE + "probes/"
#: From this many small writes on, the bulk writer is worth the time that it takes to start.
_BULK_FROM = 16


class _ConditionRefused(Exception):
    """The provider does not implement conditional writes, and says so."""


class S3Store(Store):
    page_keys = 1000

    def __init__(
        self,
        address: str,
        *,
        endpoint_url: str | None = None,
        profile: str | None = None,
        policy: RetryPolicy | None = None,
        limits: Limits = LIMITS,
    ) -> None:
        super().__init__(limits)
        self.address = normal_address(address)
        self.bucket, self.prefix = split_s3(self.address)
        #: True once the reply to a write has shown that the bucket keeps versions.
        self.versioned = False
        self._connection = BucketConnection(
            self.bucket, endpoint_url, profile, policy or RetryPolicy(), limits
        )
        self._window = UploadWindow(limits)
        self._probed = False
        #: What stands on each side of the ETag in If-Match.
        self._quote = '"'

    def get(self, key: str) -> Stored | None:
        def attempt(clients: BucketClients) -> Stored | None:
            reply = self._get_object(clients, key)
            if reply is None:
                return None
            chunks = []
            room = self.limits.object_bytes + 1
            with closing(reply["Body"]) as body:
                # Only the read that finds the end notices a body that was cut short.
                while room and (chunk := body.read(min(room, MIB))):
                    chunks.append(chunk)
                    room -= len(chunk)
            self._note_success(key)
            return Stored(b"".join(chunks), _version(reply["ETag"]))

        return self._call("read", key, attempt)

    def open(self, key: str) -> Opened | None:
        def attempt(clients: BucketClients) -> Opened | None:
            reply = self._get_object(clients, key)
            if reply is None:
                return None
            body = reply["Body"]
            if "ContentLength" not in reply:
                body.close()
                raise NotS3

            def read(size: int) -> bytes:
                action = f"read {self.address}/{key}"
                return self._connection.call(action, lambda _: body.read(size), retry=False)

            return Opened(reply["ContentLength"], _version(reply["ETag"]), read, body.close)

        return self._call("read", key, attempt)

    def get_many(self, keys: Sequence[str]) -> list[Stored | None]:
        return self._in_parallel(self.get, keys)

    def put_many(self, writes: Sequence[Write]) -> list[str | None]:
        for write in writes:
            check_key(write.key)
        versions, unanswered = self._put_in_bulk(writes)

        def put(write: Write) -> str | None:
            version = self._put_as_expected(write)
            if version is None and write.key in unanswered:
                return self._own_version(write)
            return version

        rest = [write for write in writes if write.key not in versions]
        for write, version in zip(rest, self._in_parallel(put, rest, self._window.slot), strict=True):
            versions[write.key] = version
        return [versions[write.key] for write in writes]

    def delete_many(self, keys: Sequence[str]) -> None:
        # One by one: the batch call needs a checksum that providers disagree on, and some lack it.
        self._in_parallel(self._delete, keys)

    def erase_old_versions(self, prefixes: Sequence[str]) -> list[str]:
        def remain(prefix: str) -> bool:
            start = self.prefix + prefix
            erased = self._call(
                "erase old versions of",
                prefix,
                lambda clients: delete_old_versions(clients.boto, self.bucket, start, self.guard.fence),
            )
            if erased is None:  # they may not be listed, so only the replies to writes can tell
                return self.versioned
            return not erased

        return list(compress(prefixes, self._in_parallel(remain, prefixes)))

    def scan(self, prefix: str = "", after: str = "") -> Iterator[Listed]:
        query: dict[str, Any] = {"Prefix": self.prefix + check_prefix(prefix), "MaxKeys": self.page_keys}
        if after > prefix:
            if not after.startswith(prefix):
                return  # past the whole prefix, which MinIO would refuse
            query["StartAfter"] = self.prefix + after

        def attempt(clients: BucketClients) -> tuple[list[Listed], str | None]:
            reply = clients.boto.list_objects_v2(Bucket=self.bucket, **query)
            token = reply.get("NextContinuationToken")
            # Some other page must never pass for an empty or a finished listing.
            if "IsTruncated" not in reply:
                raise NotS3
            if reply["IsTruncated"] and not token:
                raise NotS3
            page = [
                Listed(entry["Key"][len(self.prefix) :], entry["Size"], _version(entry.get("ETag")))
                for entry in reply.get("Contents", ())
            ]
            return page, token if reply["IsTruncated"] else None

        while True:
            page, token = self._call("list", prefix, attempt)
            # Consoles make empty objects that stand for folders.
            for entry in page:
                has_name = entry.key.rpartition("/")[2] != ""
                if has_name or entry.size:
                    yield entry
            if token:
                query["ContinuationToken"] = token
            elif len(page) == self.page_keys:
                # MinIO can call a full page the last one when more follows, so that is not believed.
                query.pop("ContinuationToken", None)
                query["StartAfter"] = self.prefix + page[-1].key
            else:
                return

    def upload(self, key: str, path: Path) -> None:
        with disk.explained("read", str(path)):
            if path.stat().st_size <= self.limits.upload_part_bytes:
                self.put(key, path.read_bytes())
            else:
                with path.open("rb") as file:
                    self._upload_in_parts(key, iter(partial(file.read, self.limits.upload_part_bytes), b""))
        if self.versioned and self.erase_old_versions([key]):
            log.warning(
                "Each upload of %s/%s stays as an old version, and is billed. Allow s3:ListBucketVersions and "
                "s3:DeleteObjectVersion, or use a bucket with neither versioning nor Object Lock.",
                self.address,
                key,
            )

    def download(self, key: str, path: Path) -> bool:
        # One GET, not ranges: the object may be replaced meanwhile.
        def attempt(clients: BucketClients) -> bool:
            reply = self._get_object(clients, key)
            if reply is None:
                return False
            with closing(reply["Body"]) as body, disk.replacing(path) as file:
                file.writelines(body.iter_chunks(MIB))
            return True

        with disk.explained(f"copy {key} to", str(path)):
            return self._call("read", key, attempt)

    def prepare(self) -> None:
        self.probe_conditional_writes()
        self.delete_many([entry.key for entry in self.scan(PROBES)])

    def probe_conditional_writes(self) -> bool:
        """Find out, once, whether the provider honours conditional writes, and set `conditional`."""
        if not self._probed:
            # A "no" is asked twice, since another run's `prepare` may have cleared the first probe away.
            self._conditional = self._probe() or self._probe()
            self._probed = True
        return self.conditional

    def bucket_settings(self) -> BucketSettings:
        return self._call(
            "inspect", "", lambda clients: read_settings(clients.boto, self.bucket, self.prefix)
        )

    def server_time(self) -> float | None:
        """The server's clock, to the second. A refusal carries it too, even one for a skewed clock."""

        def attempt(clients: BucketClients) -> str | None:
            try:
                reply = clients.boto.list_objects_v2(
                    Bucket=self.bucket, Prefix=self.prefix + PROBES, MaxKeys=1
                )
            except ClientError as error:
                return header_of(error, "date")
            return reply["ResponseMetadata"]["HTTPHeaders"].get("date")

        try:
            return parse_http_date(self._call("reach", "", attempt) or "").timestamp()
        except ValueError:
            return None

    def with_guard(self, guard: StoreGuard) -> Self:
        """The same bucket and connections under another guard. The lease needs it, as the run's fence is the lease."""
        other = copy.copy(self)
        other.use_guard(guard)
        return other

    def _call(self, verb: str, key: str, attempt: Callable[[BucketClients], T]) -> T:
        """Make a request, with its retries and the wait for an outage."""
        action = f"{verb} {self.address}/{key}"
        return self.guard.call(
            self.address, lambda retry: self._connection.call(action, attempt, retry=retry)
        )

    def _in_parallel(
        self,
        action: Callable[[T], R],
        items: Sequence[T],
        slot: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> list[R]:
        """After a failure nothing more is begun, and nothing is still running when this returns or raises."""
        if len(items) < 2:
            return [action(item) for item in items]
        errors: list[Exception] = []

        def run(item: T) -> R:
            with slot():
                # `map` cancels only what no thread has taken, and many threads may be waiting for a slot.
                if errors:
                    raise errors[0]
                try:
                    return action(item)
                except Exception as error:
                    errors.append(error)
                    raise

        with ThreadPoolExecutor(self.limits.store_connections, "s3") as pool:
            return list(pool.map(run, items))

    def _note_success(self, key: str) -> None:
        if self.guard.has_worked:
            return
        found = classify(key)
        is_document = found is not None and isinstance(found[0], Kind)
        if is_document or key.endswith(".pack.zst"):
            self.guard.note_success()

    def _object(self, key: str) -> dict[str, Any]:
        """The parameters that name an object to boto3."""
        return {"Bucket": self.bucket, "Key": self.prefix + check_key(key)}

    def _get_object(self, clients: BucketClients, key: str) -> "GetObjectOutputTypeDef | None":
        try:
            reply = clients.boto.get_object(**self._object(key))
        except ClientError as error:
            if code_of(error) == "NoSuchKey":
                return None
            raise
        etag = reply.get("ETag")
        if etag and _version(etag):
            return reply
        reply["Body"].close()
        if etag is None:
            raise NotS3
        return None  # an empty ETag is SeaweedFS's answer for a folder

    def _put_in_bulk(self, writes: Sequence[Write]) -> tuple[dict[str, str | None], set[str]]:
        """A first try for small writes that need no read. Gives the results, and the keys that got no answer."""
        needs_no_read = (ANY, ABSENT) if self.conditional else (ANY,)
        small = [write for write in writes if write.expect in needs_no_read and len(write.body) < MIB]
        if len(small) < _BULK_FROM:
            return {}, set()
        writer = self._call("write", small[0].key, BucketClients.bulk)
        answers = writer.send(self.prefix, small, self.guard.fence, self._window)
        versions: dict[str, str | None] = {}
        unanswered = set()
        for write, answer in zip(small, answers, strict=False):
            if answer is None:
                unanswered.add(write.key)
                continue
            versions[write.key] = None if answer.etag is None else _version(answer.etag)
            self.versioned |= answer.versioned
            self._note_success(write.key)
        return versions, unanswered

    def _own_version(self, write: Write) -> str | None:
        """A conflict may be with our own earlier try, whose reply was lost."""
        found = self.get(write.key)
        return found.version if found and found.body == write.body else None

    def _put_as_expected(self, write: Write) -> str | None:
        if write.expect == ANY:
            return self._send(write)
        if self.conditional:
            # Older MinIO lets If-Match pass when the key is gone, so a version is checked by reading too.
            if write.expect != ABSENT and not self._holds(write):
                return None
            try:
                return self._send_either_way(write)
            except _ConditionRefused:
                self._conditional = False
        return self._send(Write(write.key, write.body)) if self._holds(write) else None

    def _holds(self, write: Write) -> bool:
        found = self.get(write.key)
        return write.expect == (found.version if found else ABSENT)

    def _send_either_way(self, write: Write, refusals: tuple[int, ...] = (501,)) -> str | None:
        """Ceph and Spaces match only an unquoted ETag. They show it by refusing a version that still holds."""
        quote = self._quote
        version = self._send(write, refusals, quote)
        if version is not None:
            return version
        may_be_the_quotes = quote != "" and write.expect != ABSENT
        if may_be_the_quotes and self._holds(write):
            version = self._send(write, refusals, quote="")
            if version is not None:
                self._quote = ""
        return version

    def _send(self, write: Write, refusals: tuple[int, ...] = (501,), quote: str = "") -> str | None:
        """One PUT, with `expect` as its condition. `refusals` are statuses that mean "not implemented"."""
        parameters = self._object(write.key) | _served_with(write.key)
        if write.expect == ABSENT:
            parameters["IfNoneMatch"] = "*"
        elif write.expect != ANY:
            parameters["IfMatch"] = f"{quote}{write.expect}{quote}"
        tries = 0

        def attempt(clients: BucketClients) -> str | None:
            nonlocal tries
            tries += 1
            client = clients.boto if len(write.body) <= BLOCK_BYTES else clients.uploader()
            try:
                reply = send_body(client.put_object, write.body, self.guard.fence, **parameters)
            except ClientError as error:
                if write.expect == ANY or not is_refusal(error):
                    raise
                if status_of(error) in refusals:
                    raise _ConditionRefused from None
                if status_of(error) in (404, 409, 412):
                    return None
                raise
            version = _version(reply.get("ETag"))
            self.versioned |= "VersionId" in reply
            self._note_success(write.key)
            return version

        version = self._call("write", write.key, attempt)
        if version is None and tries > 1:
            return self._own_version(write)
        return version

    def _upload_in_parts(self, key: str, bodies: Iterator[bytes]) -> None:
        """One part at a time, so that a slow link is not shared. A failure or an outage costs only that part."""
        # By this token the finished object is recognised, if the reply to the last request is lost.
        metadata = {"upload": os.urandom(12).hex()}
        parts: list[Any] = []

        def begin(clients: BucketClients) -> str:
            self.guard.fence()
            parameters = self._object(key) | _served_with(key)
            reply = clients.boto.create_multipart_upload(Metadata=metadata, **parameters)
            if "UploadId" not in reply:
                raise NotS3
            return reply["UploadId"]

        upload: dict[str, Any] = self._object(key) | {"UploadId": self._call("write", key, begin)}

        def send_part(body: bytes, clients: BucketClients) -> None:
            number = len(parts) + 1
            reply = send_body(
                clients.uploader().upload_part, body, self.guard.fence, PartNumber=number, **upload
            )
            if "ETag" not in reply:
                raise NotS3
            parts.append({"PartNumber": number, "ETag": reply["ETag"]})

        def complete(clients: BucketClients) -> None:
            self.guard.fence()
            reply: Any
            try:
                reply = clients.uploader().complete_multipart_upload(
                    MultipartUpload={"Parts": parts}, **upload
                )
            except ClientError as error:
                if code_of(error) != "NoSuchUpload":
                    raise
                reply = self._get_object(clients, key)
                if reply is None:
                    raise
                reply["Body"].close()
                if metadata["upload"] not in reply["Metadata"].values():
                    raise
            if "ETag" not in reply:
                raise NotS3
            self.versioned |= "VersionId" in reply

        def abort(clients: BucketClients) -> None:
            clients.boto.abort_multipart_upload(**upload)

        try:
            for body in bodies:
                self._call("write", key, partial(send_part, body))
            self._call("write", key, complete)
        except (MirrorError, OSError):
            with suppress(StoreError):  # the bucket's lifecycle rule removes what is left
                self._connection.call("abort an upload", abort, retry=False)
            raise

    def _delete(self, key: str) -> None:
        def attempt(clients: BucketClients) -> None:
            self.guard.fence()
            try:
                clients.boto.delete_object(**self._object(key))
            except ClientError as error:
                if code_of(error) != "NoSuchKey":  # Google's answer for an absent key
                    raise

        self._call("delete", key, attempt)

    def _probe(self) -> bool:
        key = PROBES + os.urandom(12).hex()
        version = self._send(Write(key, b"plain")) or ""
        # The plain write passed, so a 400 can only be about the condition.
        refusals = (400, 501)
        try:
            honoured = (
                self._send(Write(key, b"if absent", ABSENT), refusals) is None
                and self._send_either_way(Write(key, b"if same", version), refusals) is not None
                and self._send(Write(key, b"if other", "0" * 32), refusals, self._quote) is None
            )
        except _ConditionRefused:
            honoured = False
        self._delete(key)
        return honoured


def _served_with(key: str) -> dict[str, Any]:
    """The headers that the bucket is to serve an object with."""
    return {"ContentType": content_type(key), "CacheControl": cache_control(key)}


def _version(etag: str | None) -> str:
    if etag is None:
        raise NotS3
    return etag.strip('"')
