"""`mirror.json`: which mirror a store is, and what it keeps."""

import uuid
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_serializer

from mirror_spider.arxiv.sets import implied_by, matches, split_patterns
from mirror_spider.config import Config
from mirror_spider.errors import StoreError, UsageError, refuse_newer_format
from mirror_spider.ledger.meta import MetaKey
from mirror_spider.mirror.copies import day_submitted
from mirror_spider.pith import Document, Kind, Rejected, parse_json
from mirror_spider.store.base import Store
from mirror_spider.store.layout import DESCRIPTOR

FORMAT = 1


class Scope(BaseModel):
    model_config = ConfigDict(frozen=True)

    only: Literal["bundles", "all"] = "all"
    categories: tuple[str, ...] = ()
    since: str | None = None
    #: What `categories` covers through arXiv's archives and aliases. It is saved with a run's progress, and not
    #: in `mirror.json`, so that a release which gives the same words a wider meaning sees a changed scope.
    implied: tuple[str, ...] = ()

    @model_serializer(mode="wrap")
    def _without_empty_implied(self, serialize: Any) -> Any:
        fields = serialize(self)
        if not self.implied:
            fields.pop("implied", None)
        return fields

    def with_options(self, config: Config) -> "Scope":
        """What the options do not mention stays as it is. `--category '*'` and `--since all` lift a limit."""
        globs = split_patterns(config.category)
        return Scope(
            only=config.only or self.only,
            categories=() if "*" in globs else globs or self.categories,
            since=None if config.since == "all" else config.since or self.since,
        )

    def with_implied(self) -> "Scope":
        return self.model_copy(update={"implied": implied_by(self.categories)})

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The documents that every record is expected to have."""
        return tuple(kind for kind in Kind if self.keeps(kind) and not kind.is_optional)

    def keeps(self, kind: Kind) -> bool:
        return kind == Kind.BUNDLE or self.only != "bundles"

    def has_more_kinds_than(self, earlier: "Scope | None") -> bool:
        return earlier is not None and len(earlier.kinds) < len(self.kinds)

    @property
    def is_partial(self) -> bool:
        return bool(self.categories or self.since)

    @property
    def admits_lone_documents(self) -> bool:
        """A document that is named by its paper shows no category or date. So it needs a version that is held."""
        return not self.is_partial

    def admits(self, document: Document) -> bool:
        """Judged on the signed canonical record. A document without one goes with its paper."""
        if not self.keeps(document.kind):
            return False
        if document.kind.is_named_by_paper:
            return True
        return not self.is_partial or self.covers(document.categories, day_submitted(document))

    def covers(self, categories: Sequence[str], submitted: str | None) -> bool:
        if self.since and (submitted is None or submitted < self.since):
            return False
        return not self.categories or matches(self.categories, tuple(categories))


#: The scope of the last run, to tell when it changes.
SCOPE = MetaKey[Scope | None]("scope", Scope | None)


class PublicList(BaseModel):
    """A category that the mirror keeps current. No other saved list is named in the store."""

    model_config = ConfigDict(frozen=True)

    #: As `--list` takes it, such as `arxiv:cs.DL`.
    name: str = Field(pattern=r"^arxiv:\+?[A-Za-z-]{2,20}(\.[A-Za-z-]{2,20})?$")
    depth: int = Field(default=0, ge=0, le=100)


class Descriptor(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    mirror_id: str
    layout: Literal["full", "well-known"]
    scope: Scope = Scope()
    #: Who runs the mirror, and where takedown requests go.
    about: str | None = None
    lists: tuple[PublicList, ...] = ()
    #: It grows with each change, so that a file from a backup can be told from the present one.
    revision: int = 0

    @field_validator("scope")
    @classmethod
    def _add_implied(cls, scope: Scope) -> Scope:
        return scope.with_implied()

    @property
    def depths(self) -> dict[str, int]:
        """Of each of `lists`, by its name."""
        return {entry.name: entry.depth for entry in self.lists}

    def changed(self, **values: Any) -> "Descriptor":
        """The next revision, or this one if it already has these values."""
        if self.model_copy(update=values) == self:
            return self
        return self.model_copy(update=values | {"revision": self.revision + 1})

    def encode(self) -> bytes:
        unused = {name: True for name in ("about", "lists") if not getattr(self, name)}
        left_out: dict[str, Any] = {"scope": {"implied"}, **unused}
        return self.model_dump_json(indent=2, exclude=left_out).encode() + b"\n"


#: The descriptor of the last run.
DESCRIPTOR_IN_LEDGER = MetaKey[Descriptor | None]("descriptor", Descriptor | None)


def read_descriptor(store: Store) -> Descriptor | None:
    stored = store.get(DESCRIPTOR)
    if stored is None:
        return None
    try:
        content = parse_json(stored.body)
        refuse_newer_format(content, FORMAT, f"The mirror in {store.address}")
        return Descriptor.model_validate(content)
    except (Rejected, ValidationError):
        raise StoreError(
            f"{DESCRIPTOR} in {store.address} is damaged.",
            "Delete it, and run the usual command. That writes it again from the ledger.",
        ) from None


def apply_options(existing: Descriptor | None, config: Config) -> Descriptor:
    """The descriptor for this run. What the options do not mention stays as it was."""
    descriptor = existing or Descriptor(mirror_id=uuid.uuid4().hex, layout=config.layout or "full")
    if config.layout not in (None, descriptor.layout):
        raise UsageError(
            f"This mirror was created with --layout {descriptor.layout}, which cannot change.",
            "Leave --layout out, or create a new mirror with `follow` from this one.",
        )
    scope = descriptor.scope.with_options(config)
    about = None if config.about == "none" else config.about or descriptor.about
    return descriptor.changed(scope=scope.with_implied(), about=about)
