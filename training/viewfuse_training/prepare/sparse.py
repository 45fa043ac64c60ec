"""Recognise a sparse view, such as word counts, and weigh its columns."""

import numpy as np

from viewfuse.batch import Array
from viewfuse.schema.scaling import SparseScale

SPARSE_SHARE = 0.2
"""A view is sparse if at most this share of the cells of its varying columns is not 0."""
FEWEST_COLUMNS = 100
"""A narrower view is more likely separate measurements, each of which needs its own range."""
MOST_CELLS = 12_000_000
"""Sample rows × used columns. Training holds about a dozen copies, at four bytes a cell."""
ALWAYS_USED = 6000
"""This many of the commonest columns are used however many rows there are."""
RARE_ROWS = 10
"""Columns in fewer rows weigh about alike, so that no single row can sway a weight."""
UNIT_RATIO = 4.0
"""A column whose usual value is further than this from the view's has a unit of its own."""


def sparse_scale(counts: Array, means: Array, varies: Array, filled: Array) -> SparseScale | None:
    """From each column's number of values that are not 0, their mean size, and its `filled` cells.

    A column's root is weighted by its inverse document frequency, log(1 + rows / (count + 10)).
    The gains are scaled so that the weighted roots of an average row have a length of 1.
    """
    if varies.sum() < FEWEST_COLUMNS or counts[varies].sum() > SPARSE_SHARE * filled[varies].sum():
        return None
    rows = int(filled.max())
    most = max(MOST_CELLS // rows, ALWAYS_USED)
    ranked = np.sort(counts[varies])[::-1]
    # Columns that tie for the last place all stay, or all go, whichever is nearer to `most`.
    fewest = 1 if len(ranked) <= most else int(ranked[most])
    if (ranked >= fewest).sum() - most > most - (ranked > fewest).sum() and ranked[0] > fewest:
        fewest += 1
    columns = np.flatnonzero(varies & (counts >= fewest))
    counts, means = counts[columns], means[columns]
    units = np.clip(np.median(means), means / UNIT_RATIO, means * UNIT_RATIO)
    gains = np.log1p(rows / (counts + RARE_ROWS)) ** 2 / units
    gains /= (gains * means * counts).sum() / rows
    return SparseScale(columns=columns.tolist(), gains=gains.tolist(), fewest_rows=fewest)
