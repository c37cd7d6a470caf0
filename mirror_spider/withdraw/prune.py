"""`prune`: report what is held outside the scope, and with `--yes` remove it."""

from contextlib import closing

from mirror_spider.errors import UsageError
from mirror_spider.mirror.descriptor import apply_options
from mirror_spider.mirror.opening import reading
from mirror_spider.mirror.outside_scope import OutsideScope
from mirror_spider.run.context import Context
from mirror_spider.run.details import Pruned
from mirror_spider.run.pruning import remove
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.text import counted

_NOT_FINISHED = "`prune` was stopped before it had finished. Run it again."


def prune(context: Context, *, yes: bool) -> None:
    if yes and not context.config.dry_run:
        write_to_mirror(context, _remove, if_skipped=_NOT_FINISHED)
    else:
        _preview(context)


def _preview(context: Context) -> None:
    with reading(context.config) as mirror:
        if mirror.ledger is None:
            raise UsageError(
                "This state folder has no ledger of the mirror, so it is not known what the mirror holds.",
                "Give the mirror's --state, or run `sync --limit 0` to rebuild the ledger.",
            )
        scope = apply_options(mirror.descriptor, context.config).scope
        with closing(OutsideScope(mirror, mirror.ledger, scope)) as outside:
            if outside.find(context.stop.requested):
                _report(context, outside, is_removed=False)
            else:
                context.report.failures.append(_NOT_FINISHED)


def _remove(run: Run) -> None:
    scope = run.mirror.descriptor.scope
    with closing(OutsideScope(run.mirror, run.ledger, scope)) as outside:
        if outside.find(run.stop.requested) and remove(run, run.mirror, outside, scope):
            _report(run, outside, is_removed=True)
        else:
            run.report.failures.append(_NOT_FINISHED)


def _report(context: Context, outside: OutsideScope, *, is_removed: bool) -> None:
    documents, size = outside.count_documents_and_bytes()
    context.report.details.result = Pruned(
        outside.count_records(whole_only=True), documents, size, is_removed
    )
    if outside.unreadable:
        context.report.failures.append(
            f"{counted(outside.unreadable, 'record')} could not be judged, because the stored copy is lost or does"
            " not verify. Check --trust, run `audit --repair`, and then run `prune` again."
        )
