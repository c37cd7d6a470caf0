"""What a PUT sends: its body, and the checksum of it."""

import base64
import hashlib
import io
from collections.abc import Callable
from typing import Any, TypeVar

from botocore.exceptions import HTTPClientError

from mirror_spider.errors import MirrorError
from mirror_spider.limits import KIB

T = TypeVar("T")

#: A body beyond this size is large: it is sent block by block.
BLOCK_BYTES = 32 * KIB


def content_md5(body: bytes) -> str:
    """A bucket with Object Lock takes no write without this header, and every provider knows it."""
    return base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()


def send_body(operation: Callable[..., T], body: bytes, fence: Callable[[], None], **parameters: Any) -> T:
    """Make one try of boto3's `put_object` or `upload_part`, for as long as the fence allows."""
    fence()
    stream = body if len(body) <= BLOCK_BYTES else _FencedBody(body, fence)
    try:
        return operation(Body=stream, ContentMD5=content_md5(body), **parameters)
    except HTTPClientError as error:
        # botocore wraps whatever is raised while it sends.
        cause = error.kwargs.get("error")
        if isinstance(cause, MirrorError):
            raise cause from None
        raise


class _FencedBody(io.BytesIO):
    """Timeouts bound each block of a large body, not the whole. So the fence is asked for each block."""

    def __init__(self, body: bytes, fence: Callable[[], None]) -> None:
        super().__init__(body)
        self._fence = fence

    def read(self, size: int | None = -1) -> bytes:
        self._fence()
        return super().read(None if size is None else min(size, BLOCK_BYTES))
