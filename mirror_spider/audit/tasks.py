"""Verifying stored objects again."""

from dataclasses import dataclass

from mirror_spider.audit.examine import AuditResult, Subject
from mirror_spider.feed.format import PackRef
from mirror_spider.workers.task import Task


@dataclass(frozen=True)
class AuditGroups(Task[AuditResult]):
    subjects: list[Subject]


@dataclass(frozen=True)
class AuditPack(Task[AuditResult]):
    pack: PackRef
