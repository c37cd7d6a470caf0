"""Reading a seed from the command line."""

from mirror_spider.errors import UsageError
from mirror_spider.lists.seeds import Seed, ShortNumber, parse_seed
from mirror_spider.pith import BadIdentifier
from mirror_spider.urls import site_of


def read_seed(text: str, remark: str = "") -> Seed | ShortNumber:
    try:
        seed = parse_seed(text)
        if isinstance(seed, Seed) and seed.source:
            site_of(seed.source)
    except (BadIdentifier, ValueError) as error:
        advice = "A seed is a Pith Number, an arXiv id or DOI, a Pith or arXiv URL, or a file or folder of documents."
        raise UsageError(f"{str(error).rstrip('.')}.{'' if '://' in text else remark}", advice) from None
    return seed
