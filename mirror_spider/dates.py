"""Reading the dates that users and servers write."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime


def with_first_day(text: str) -> str:
    """A year, or a year and a month, stands for its first day. Any other text stays as it is."""
    if len(text) == len("2024"):
        return f"{text}-01-01"
    if len(text) == len("2024-06"):
        return f"{text}-01"
    return text


def parse_http_date(text: str) -> datetime:
    """One that names no time zone is in UTC, and never in this machine's zone. Raises `ValueError`."""
    moment = parsedate_to_datetime(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)
