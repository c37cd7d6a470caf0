"""The boto3 clients of one bucket, and the rules for trying a request again.

- boto3 itself makes one try of each request, and follows no redirect. `BucketConnection.call` makes the others.
- A transient failure is tried again for a few seconds. Waiting longer is the job of the store's guard.
- If the reply names another region, or the credentials have expired, new clients are made and asked once more.
- Every failure leaves here as a `StoreError`.
"""

import os
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import ClientError, ConfigParseError, InvalidRegionError, ProfileNotFound
from botocore.handlers import add_expect_header
from botocore.httpsession import create_urllib3_context, get_cert_path
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential, wait_random

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.store.names import bad_endpoint, check_endpoint
from mirror_spider.store.s3 import failures

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

    from mirror_spider.store.s3.bulk import BulkWriter

T = TypeVar("T")

#: How long the upload of a large body may stall. The system buffers megabytes of it, which a slow link takes long to
#: drain. This must stay below `lease_margin`, so that a write that passed the fence ends before the lease does.
_UPLOAD_STALL_SECONDS = 60.0


@dataclass(frozen=True)
class RetryPolicy:
    """In seconds. No try begins after `retry_for`, so a small request ends within about 30."""

    first_wait: float = 0.1
    longest_wait: float = 3.0
    retry_for: float = LIMITS.store_retry_seconds
    retry_unreachable_for: float = LIMITS.store_unreachable_seconds
    tries: int = LIMITS.store_tries

    def is_spent(self, state: RetryCallState) -> bool:
        if state.attempt_number >= self.tries:
            return True
        if state.attempt_number == 1:
            return False  # a long transfer gets its second try however late it broke
        error = state.outcome.exception() if state.outcome else None
        limit = self.retry_unreachable_for if isinstance(error, failures.UNREACHABLE) else self.retry_for
        return (state.seconds_since_start or 0) + state.upcoming_sleep > limit


class BucketClients:
    """The clients that share one set of credentials and one region. They are thread-safe.

    Making them looks for credentials, which may itself use the network.
    """

    def __init__(
        self, session: botocore.session.Session, bucket: str, endpoint_url: str | None, limits: Limits
    ) -> None:
        self._session = boto3.Session(botocore_session=session)
        self._bucket = bucket
        self._endpoint_url = endpoint_url
        self._limits = limits
        self._making = threading.Lock()  # a session is not thread-safe
        self._uploader: S3Client | None = None
        self._bulk: BulkWriter | None = None
        self.boto = self._new_client(limits.store_connect_seconds, limits.store_read_seconds)
        self._ca_bundle = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
        if self._ca_bundle and self._uses_tls():
            self._new_tls_context()  # boto3 would report a wrong file as a failure of the network

    def uploader(self) -> "S3Client":
        """The client for large bodies. urllib3 sends a body under the timeout for connecting, so that is long."""
        with self._making:
            if self._uploader is None:
                self._uploader = self._new_client(_UPLOAD_STALL_SECONDS, _UPLOAD_STALL_SECONDS)
            return self._uploader

    def bulk(self) -> "BulkWriter":
        from mirror_spider.store.s3.bulk import BulkWriter  # aiohttp is slow to import

        with self._making:
            if self._bulk is None:
                client = self._new_client(self._limits.store_connect_seconds, self._limits.store_read_seconds)
                self._bulk = BulkWriter(client, self._bucket, self._new_tls_context(), self._limits)
            return self._bulk

    def _new_client(self, connect_timeout: float, read_timeout: float) -> "S3Client":
        config = Config(
            connect_timeout=connect_timeout,
            read_timeout=read_timeout,
            retries={"mode": "standard", "total_max_attempts": 1},
            max_pool_connections=self._limits.store_connections,
            parameter_validation=False,
            # The default checksums break several providers.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            client = self._session.client("s3", endpoint_url=self._endpoint_url, config=config)
        except InvalidRegionError:
            raise UsageError(
                "The AWS region is not a region's name.", "Check AWS_REGION and AWS_DEFAULT_REGION."
            ) from None
        except ValueError as error:
            if failures.is_from_credentials(error):
                raise
            raise bad_endpoint() from None
        check_endpoint(client.meta.endpoint_url)  # it may have come from the environment or a profile
        client.meta.events.register("response-received.s3", _disable_redirect)
        # `Expect: 100-continue` costs a round trip for each PUT, and a second where a proxy ignores it.
        client.meta.events.unregister("before-call.s3", add_expect_header)
        return client

    def _uses_tls(self) -> bool:
        return self.boto.meta.endpoint_url.startswith("https:")

    def _new_tls_context(self) -> ssl.SSLContext:
        """A context that trusts the same authorities as boto3."""
        context: ssl.SSLContext = create_urllib3_context()
        context.check_hostname = True  # botocore leaves that to urllib3
        if self._uses_tls():
            try:
                context.load_verify_locations(self._ca_bundle or get_cert_path(True))
            except OSError:
                raise UsageError(
                    f"{self._ca_bundle} is no file of certificates.", "Check AWS_CA_BUNDLE."
                ) from None
        return context


class BucketConnection:
    """Shared by all threads. It makes its clients at the first request."""

    def __init__(
        self, bucket: str, endpoint_url: str | None, profile: str | None, policy: RetryPolicy, limits: Limits
    ) -> None:
        if endpoint_url is not None:
            check_endpoint(endpoint_url)
        _new_session(profile, None)  # a wrong profile is wrong usage, which is found before any request
        self._bucket = bucket
        self._endpoint_url = endpoint_url
        self._profile = profile
        self._limits = limits
        # The AWS CLI and the other SDKs prefer this variable. botocore reads only AWS_DEFAULT_REGION.
        self._region = os.environ.get("AWS_REGION")
        self._clients: BucketClients | None = None
        self._connecting = threading.Lock()
        self._retrying = Retrying(
            retry=retry_if_exception(failures.is_transient),
            wait=wait_exponential(policy.first_wait, policy.longest_wait) + wait_random(0, policy.first_wait),
            stop=policy.is_spent,
            reraise=True,
        )

    def call(self, action: str, attempt: Callable[[BucketClients], T], *, retry: bool) -> T:
        """`action` completes "Cannot ..." in the error."""
        try:
            return self._retrying(self._try, attempt) if retry else self._try(attempt)
        except Exception as error:
            if not failures.is_failure(error):
                raise
            endpoint = self._clients.boto.meta.endpoint_url if self._clients else "the S3 endpoint"
            # Not chained: a verbose traceback would print the server's words, which can quote credentials.
            raise failures.to_store_error(error, action, endpoint) from None

    def _try(self, attempt: Callable[[BucketClients], T]) -> T:
        clients = self._clients or self._connect(outdated=None)
        try:
            return attempt(clients)
        except ClientError as error:
            region = failures.region_named(error)
            if region and region != clients.boto.meta.region_name:
                self._region = region
            elif not failures.is_expired(error):
                raise
        # A new session asks in the bucket's region, and finds credentials that were renewed in their file.
        return attempt(self._connect(outdated=clients))

    def _connect(self, outdated: BucketClients | None) -> BucketClients:
        with self._connecting:
            if self._clients is None or self._clients is outdated:
                session = _new_session(self._profile, self._region)
                self._clients = BucketClients(session, self._bucket, self._endpoint_url, self._limits)
            return self._clients


def _new_session(profile: str | None, region: str | None) -> botocore.session.Session:
    session = botocore.session.Session(profile=profile)
    if region:
        session.set_config_variable("region", region)
    # Nothing here reads a timestamp, and parsing them is most of the cost of a listing.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    try:
        session.get_scoped_config()
    except ProfileNotFound as error:
        setting = "--upstream-profile" if profile else "AWS_PROFILE"
        advice = f"Check {setting}; `aws configure list-profiles` names them."
        raise UsageError(f"{error}.", advice) from None
    except ConfigParseError as error:
        raise UsageError(f"{error}.", "Correct that AWS configuration file.") from None
    return session


def _disable_redirect(context: dict[str, Any], **_: object) -> None:
    """botocore's region redirector can ask without end. It skips a request that is marked as redirected."""
    context.setdefault("s3_redirect", {})["redirected"] = True
