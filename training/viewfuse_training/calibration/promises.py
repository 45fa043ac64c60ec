"""Tell the user what the calibration rows can promise, and what the promise costs."""

from collections.abc import Sequence

from torch import Tensor

from viewfuse.progress import Progress
from viewfuse.schema.record import Label
from viewfuse_training.calibration.policy import CONFIDENCE, Decision, DecisionTargets
from viewfuse_training.calibration.sets import (
    distinct_counts,
    rows_for_rates,
    rows_needed,
    set_floors,
)
from viewfuse_training.prepare.groups import once_each
from viewfuse_training.settings import Settings

STEADY = 5
"""With this many times the fewest rows that a rate needs, it is met within about half of itself."""
MOST_NAMED = 10


def report_rates(
    probabilities: Tensor,
    labels: Tensor,
    groups: Tensor,
    classes: Sequence[Label],
    thin_patterns: int,
    settings: Settings,
    progress: Progress,
) -> None:
    rows, coverage = int(once_each(groups).sum()), settings.coverage
    needed = rows_for_rates(settings)
    if rows < needed:
        progress.warn(
            f"{rows} calibration rows are too few to keep the rates asked for, which need "
            f"{needed}: flags fire at a guessed threshold, and sets may hold every class"
        )
    elif rows < STEADY * needed:
        progress.warn(
            f"with only {rows} calibration rows the rates of the flags and the coverage of the "
            f"sets are rough: {STEADY * needed} rows or more steady them"
        )
    elif thin_patterns:
        progress.warn(
            f"{thin_patterns} combinations of views occur together in fewer than {needed} "
            "calibration rows: flags and sets for requests with those views are approximate"
        )
    _name_uncovered(distinct_counts(labels, groups, len(classes)), classes, coverage, progress)
    if settings.coverage_by == "class":
        ratios = probabilities / probabilities.amax(1, keepdim=True)
        own, pooled = (
            (ratios >= set_floors(probabilities, labels, groups, coverage, by)).sum() / len(labels)
            for by in ("class", "all")
        )
        progress.note(
            f"sets that cover {100 * coverage:g}% of each class hold {own:.2f} classes on average; "
            f'with coverage_by = "all" they would hold {pooled:.2f}'
        )


def report_decisions(
    decisions: Sequence[Decision],
    targets: DecisionTargets,
    present: Tensor,
    classes: Sequence[Label],
    progress: Progress,
) -> None:
    """`decisions` has one entry for each pattern of views, and the last has every view."""
    full, sure = decisions[-1], f"with {CONFIDENCE:.0%} confidence"
    whole, rows = int(present.all(1).sum()), len(present)
    scope = "" if whole == rows else f"for rows with every view ({whole:,} of {rows:,}), "
    for position, target in targets.min_recall.items():
        if full.recalls[position] < target:
            progress.warn(
                f"{scope}min_recall of {target:g} for {classes[position]!r} cannot be met: its "
                f"calibration rows, and the other wishes, allow {full.recalls[position]:g} {sure}. "
                "The model keeps that: label more rows of this class, or ask less of the others"
            )
    if targets.max_error is not None and full.answered:
        progress.note(
            f"{scope}max_error of {targets.max_error:g} refers {1 - full.answered:.1%} of ordinary "
            "rows"
        )
    elif targets.max_error is not None:
        progress.warn(
            f"{scope}max_error of {targets.max_error:g} cannot be met, so every "
            f"{'such ' if scope else ''}row is referred. The lowest that these calibration rows "
            f"can back {sure} is {full.best_error:g}: ask for that, or label more rows (of more "
            "groups, if they come in groups)"
        )
    if full.answered and (referred := sum(not d.answered for d in decisions)):
        progress.warn(
            f"with {referred} of the combinations that lack a view, max_error cannot be met: such "
            "rows are all referred"
        )
    if short := sum(any(d.recalls[c] < full.recalls[c] for c in d.recalls) for d in decisions):
        progress.warn(
            f"with {short} of the combinations that lack a view, min_recall cannot be met: such "
            "rows are promised less"
        )


def _name_uncovered(
    counts: Sequence[int], classes: Sequence[Label], coverage: float, progress: Progress
) -> None:
    needed = rows_needed(1 - coverage)
    scarce = sorted((count, index) for index, count in enumerate(counts) if count < needed)
    if not scarce:
        return
    names = ", ".join(f"{classes[index]!r} ({count})" for count, index in scarce[:MOST_NAMED])
    more = f" and {len(scarce) - MOST_NAMED:,} more" if len(scarce) > MOST_NAMED else ""
    progress.warn(
        f"no coverage can be promised for a class with fewer than {needed} calibration rows: "
        f"{names}{more}. Sets cover {100 * coverage:g}% of all rows, and may miss most rows of "
        "such a class: label more of them"
    )
