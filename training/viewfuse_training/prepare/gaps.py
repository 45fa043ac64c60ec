"""Decide which of a view's empty cells and categories training has enough rows to learn."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from viewfuse.batch import Array
from viewfuse.data.dataset import ViewData

FEWEST_GAPS = 10
"""From fewer rows with a gap, a model would learn chance."""
FEWEST_IN_CATEGORY = 2
"""A category of one row could only tell that row's label, and counts as unknown."""


def learnt_gaps(empty: Array, varies: Array, labels: Array) -> list[int]:
    """The columns whose emptiness becomes a feature.

    Of the K that are empty often enough, those are taken whose emptiness goes with the class at
    p ≤ 1/K in Pearson's χ² test. Gaps at random thus add about one feature, however wide the view.
    A column with one value, such as a box that is ticked or not, has nothing else to tell.
    """
    present = ~empty.all(axis=1)
    empty, labels = empty[present], labels[present]
    counts = empty.sum(axis=0)
    columns = np.flatnonzero((counts >= FEWEST_GAPS) & (counts < len(empty)))
    classes, sizes = np.unique(labels, return_counts=True)
    share = counts[columns] / len(empty)
    by_class = np.stack([empty[labels == label][:, columns].mean(axis=0) for label in classes])
    chances = chdtrc(max(len(classes) - 1, 1), sizes @ (by_class - share) ** 2 / (share - share**2))
    return [*map(int, columns[(chances * len(columns) <= 1) | ~varies[columns]])]


def count_categories(view: ViewData, groups: Array | None) -> tuple[dict[int, int], dict[str, Any]]:
    """Each column's commonest category, and the fields `rare` and `open_ended` of `Scaling`."""
    commonest, rare, open_ended = {}, {}, []
    keys = (
        np.arange(len(view.values)) if groups is None else np.unique(groups, return_inverse=True)[1]
    )
    for column, known in view.categories.items():
        has = view.values[:, column] >= 0
        codes = view.values[has, column].astype(int)
        counts = np.bincount(codes, minlength=len(known) or 1)
        commonest[column] = int(counts.argmax())
        if few := set(np.flatnonzero(counts < FEWEST_IN_CATEGORY).tolist()) - {commonest[column]}:
            rare[column] = sorted(few)
        # By Good and Turing, new categories come as often as those that only one group has.
        groups_with = np.bincount(np.unique([codes, keys[has]], axis=1)[0])
        if (groups_with[codes] == 1).sum() >= FEWEST_GAPS:
            open_ended.append(column)
    return commonest, {"rare": rare, "open_ended": open_ended}
