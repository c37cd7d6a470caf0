"""Which S3 failures are transient, and what to tell the operator about the others."""

import re
import traceback

from botocore import exceptions as boto
from botocore.parsers import ResponseParserError
from urllib3 import exceptions as http

from mirror_spider.errors import StoreError
from mirror_spider.store.guard import StoreUnavailable


class NotS3(Exception):
    """A reply that lacks what every S3 server sends, such as a firewall's login page."""


UNREACHABLE = (boto.ConnectionError, boto.ConnectionClosedError, boto.ResponseStreamingError)

# botocore lets some of urllib3's errors through while a body is read.
_FAILURES = (boto.ClientError, boto.BotoCoreError, ResponseParserError, http.HTTPError, NotS3)
_NETWORK = (*UNREACHABLE, boto.HTTPClientError, boto.IncompleteReadError, http.HTTPError)
_TRANSIENT_CODES = frozenset(
    ("BadDigest", "IncompleteBody", "InternalError", "OperationAborted", "RequestTimeout", "SlowDown")
)
_EXPIRED = frozenset(("ExpiredToken", "ExpiredTokenException", "InvalidToken", "TokenRefreshRequired"))
_WRONG_KEY = frozenset(("InvalidAccessKeyId", "InvalidTokenId", "SignatureDoesNotMatch", "Unauthorized"))
_WRONG_REGION = frozenset(
    (
        "AuthorizationHeaderMalformed",
        "IllegalLocationConstraintException",
        "InvalidRegion",
        "InvalidRegionName",
    )
)
_SIGN_IN = frozenset(("AssumeRole", "AssumeRoleWithWebIdentity", "CreateToken", "GetRoleCredentials"))
_FULL = frozenset(("QuotaExceeded", "XMinioAdminBucketQuotaExceeded", "XMinioStorageFull"))
_WORD = re.compile(r"[\w.-]{1,64}", re.ASCII)
_SET_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a profile in AWS_PROFILE."
_CHECK_ENDPOINT = "Check that --endpoint-url names the S3 API, not a console, a website or a proxy's page."


def status_of(error: boto.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def code_of(error: boto.ClientError) -> str:
    return _word(error.response.get("Error", {}).get("Code"))


def header_of(error: boto.ClientError, name: str) -> str | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get(name)


def is_transient(error: BaseException) -> bool:
    if not isinstance(error, boto.ClientError):
        return isinstance(error, _NETWORK)
    if code_of(error) in _TRANSIENT_CODES:
        return True
    status = status_of(error)
    if status >= 500:
        return status not in (501, 507)  # "not implemented" and "full"
    return status in (408, 429)


def is_failure(error: Exception) -> bool:
    """Whether it comes from a request, its credentials or the reading of its reply, and not from a bug."""
    return isinstance(error, _FAILURES) or is_from_credentials(error)


def is_from_credentials(error: Exception) -> bool:
    """botocore passes on whatever its helpers, token files and sign-in services raise, under any type."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") == "botocore.credentials" for frame, _ in frames)


def is_refusal(error: boto.ClientError) -> bool:
    """The bucket's own, lasting "no" to this one request."""
    if is_transient(error) or _is_not_from_s3(error):
        return False
    if error.operation_name in _SIGN_IN:
        return False
    if code_of(error) in (*_EXPIRED, *_WRONG_REGION, "NoSuchBucket"):
        return False
    return status_of(error) >= 400


def is_expired(error: boto.ClientError) -> bool:
    return code_of(error) in _EXPIRED


def region_named(error: boto.ClientError) -> str:
    """The bucket's region, if the request went to another and the reply says so."""
    if code_of(error) not in _WRONG_REGION and not 300 <= status_of(error) < 400:
        return ""
    return _word(header_of(error, "x-amz-bucket-region") or error.response.get("Error", {}).get("Region"))


def to_store_error(error: Exception, action: str, endpoint: str) -> StoreError:
    """Built from codes alone: a server's own words, and botocore's, can quote keys and tokens."""
    cause, advice = (
        _explain_reply(error) if isinstance(error, boto.ClientError) else _explain_other(error, endpoint)
    )
    kind = StoreUnavailable if is_transient(error) or _is_not_from_s3(error) else StoreError
    return kind(f"Cannot {action}: {cause}.", advice)


def _is_not_from_s3(error: Exception) -> bool:
    """A page, or a bare 404, as a router with no backend gives."""
    if isinstance(error, boto.ClientError):
        return status_of(error) == 404 and code_of(error) in ("", "404")
    return isinstance(error, NotS3 | ResponseParserError)


def _is_expired_at_source(error: Exception) -> bool:
    """botocore has no type for this."""
    return type(error) is RuntimeError and "credentials are still expired" in str(error)


def _is_over_cap(error: boto.ClientError) -> bool:
    """Backblaze answers 403 when the account reaches a spending cap, and says so only in the message."""
    message = error.response.get("Error", {}).get("Message") or ""
    return status_of(error) == 403 and "cap exceeded" in message.lower()


def _explain_reply(error: boto.ClientError) -> tuple[str, str]:
    status, code = status_of(error), code_of(error)
    answer = f"HTTP {status}" if code in ("", str(status)) else f"HTTP {status}, {code}"
    if error.operation_name in _SIGN_IN and not is_transient(error):
        return (
            f"the sign-in service gave no credentials ({error.operation_name}: {answer})",
            "Check the role's name and trust policy, and the identity or token that assumes it.",
        )
    if code in _EXPIRED:
        return f"the credentials have expired ({answer})", "Renew them, then run again."
    if code in _WRONG_KEY:
        return f"the server does not accept the credentials ({answer})", _SET_CREDENTIALS
    if code == "RequestTimeTooSkewed":
        return f"this machine's clock is far from the server's ({answer})", "Set the clock, with NTP."
    if code == "NoSuchBucket":
        return f"the bucket does not exist ({answer})", "Create it, or check its name and --endpoint-url."
    if code in _WRONG_REGION or 300 <= status < 400:
        region = region_named(error)
        return (
            f"the bucket is in another region ({answer})",
            f"Set AWS_REGION to {region or 'its region'}, and check that --endpoint-url serves it.",
        )
    if code in _FULL or status == 507:
        return f"the storage is full ({answer})", "Free some space or raise the quota, then run again."
    if _is_over_cap(error):
        return (
            f"the account has reached its cap on storage, downloads or transactions ({answer})",
            "Raise the cap at the provider (at Backblaze, under Caps & Alerts), then run again.",
        )
    if status in (401, 403):
        return (
            f"access is denied ({answer})",
            "The credentials need s3:GetObject, s3:PutObject and s3:DeleteObject on the prefix, and "
            "s3:ListBucket on the bucket: without that, even a missing key is denied.",
        )
    if is_transient(error):
        return f"the server keeps failing ({answer})", "Check the provider's status, and run again later."
    if code in ("", str(status)):
        return f"the server refused the request ({answer})", _CHECK_ENDPOINT
    return (
        f"the bucket refused the request ({answer})",
        "Look that code up with the provider, and check the bucket's Object Lock, encryption and policy.",
    )


def _explain_other(error: Exception, endpoint: str) -> tuple[str, str]:
    kind = type(error).__name__
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        return "no credentials were found, or only half of them", _SET_CREDENTIALS
    if isinstance(error, boto.MissingDependencyException) and is_from_credentials(error):
        return (
            "credentials from `aws login` need a library that is not installed",
            "Run `pip install 'botocore[crt]'` in mirror-spider's environment, or use a role or access keys.",
        )
    if kind.startswith("Login"):  # by name, since the oldest botocore that is supported lacks these types
        return (
            f"the session of `aws login` is missing or has ended ({kind})",
            "Run `aws login` again. For a schedule, use a role or access keys, which need no person.",
        )
    if _is_expired_at_source(error):
        return (
            "the credentials have expired, even at their source",
            "Renew them, then run again.",
        )
    if isinstance(error, boto.CredentialRetrievalError | boto.SSOError | boto.TokenRetrievalError):
        return f"the credentials could not be fetched or have expired ({kind})", "Sign in again."
    if is_from_credentials(error) and isinstance(error, _NETWORK):
        return f"the sign-in service does not answer ({kind})", "Check the network, and AWS_ENDPOINT_URL_STS."
    if is_from_credentials(error):
        return (
            f"the credentials could not be read ({kind})",
            "Check that credential_process runs and prints its JSON, or that the token file exists.",
        )
    if isinstance(error, boto.SSLError | http.SSLError):
        return (
            f"no trusted TLS connection to {endpoint} could be made",
            "Check http or https in --endpoint-url. For a private authority, set AWS_CA_BUNDLE.",
        )
    if isinstance(error, boto.ProxyConnectionError):
        return f"the proxy gives no connection to {endpoint}", "Check https_proxy, http_proxy and no_proxy."
    if isinstance(error, _NETWORK):
        return (
            f"{endpoint} is unreachable or does not answer ({kind})",
            "Check --endpoint-url, the network, and that the server is running.",
        )
    if isinstance(error, NotS3 | ResponseParserError):
        return f"{endpoint} does not answer like an S3 server", _CHECK_ENDPOINT
    return f"the S3 client failed ({kind})", "Check the AWS_* variables and the AWS configuration files."


def _word(value: object) -> str:
    return value if isinstance(value, str) and _WORD.fullmatch(value) else ""
