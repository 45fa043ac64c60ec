"""Rows that are no fair test: those that the model has learnt, and those kept for their flag."""

from dataclasses import replace
from itertools import islice

import numpy as np

from viewfuse.artifact.digests import MOST_DIGESTS, row_digests
from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array, Batch
from viewfuse.data.dataset import Dataset
from viewfuse.data.source import Source
from viewfuse_evaluation.findings import Evaluation
from viewfuse_evaluation.promises import doubt

LEARNT_SHARE = 0.2
"""With more of the rows learnt, no promise counts as kept. A few equal rows occur by chance."""
FEWEST_DRAWN = 30
"""With fewer rows drawn at random, figures over all the rows say more than theirs would."""


class Leakage:
    """`learnt` holds the digests of the rows that the model has met, if it keeps them."""

    def __init__(
        self, source: Source, learnt: Array | None = None, manifest: Manifest | None = None
    ) -> None:
        self._learnt, self._stands_for = learnt, 1.0
        """The training rows for each digest. Of large data, only the sample has them."""
        if manifest and learnt is not None and len(learnt):
            rows, most = (
                manifest.figures["rows"],
                manifest.settings.get("sample_rows", MOST_DIGESTS),
            )
            self._stands_for = max(rows / len(learnt), 1) if rows > min(most, MOST_DIGESTS) else 1
        self._total = self._drawn = source.rows
        if any(chunk.sampled is not None for chunk in islice(source.chunks(), 1)):
            self._drawn = sum(map(_count_drawn, source.chunks()))
        self._rows = self._drawn if self._drawn >= FEWEST_DRAWN else self._total
        self._learnt_rows = 0

    def select(self, rows: Dataset) -> Array:
        """A mask of the rows that count."""
        if rows.sampled is None or self._rows == self._total:
            return np.ones(len(rows), dtype=bool)
        return rows.sampled

    def add(self, batch: Batch) -> None:
        if self._learnt is not None:
            self._learnt_rows += int(np.isin(row_digests(batch), self._learnt).sum())

    def qualify(self, found: Evaluation) -> Evaluation:
        """The findings, with a note on such rows, and without the verdicts that they spoil."""
        notes, promises = list(found.notes), found.promises
        if self._learnt is not None and self._learnt_rows:
            at_least = "at least " * (self._stands_for > 1)
            notes.append(
                f"the model has learnt {at_least}{self._learnt_rows:,} of these {self._rows:,} "
                "rows, which makes every figure look better than it will on new rows"
            )
        if self._learnt_rows * self._stands_for > LEARNT_SHARE * self._rows:
            advice = "Evaluate on rows that the model has not learnt."
            promises = doubt(promises, ("kept", "unclear"), advice)
        if flagged := self._total - self._drawn:
            left_out = self._rows < self._total
            effect = "are left out" if left_out else "make the figures worse than they usually are"
            notes.append(f"{flagged:,} rows were kept for their flag, not at random, and {effect}")
            if not left_out:
                advice = "Label more of the rows that the server drew at random."
                promises = doubt(promises, ("kept", "unclear", "broken"), advice)
        learnt_rows = None if self._learnt is None else self._learnt_rows
        return replace(found, notes=notes, promises=promises, learnt_rows=learnt_rows)


def _count_drawn(rows: Dataset) -> int:
    return len(rows) if rows.sampled is None else int(rows.sampled.sum())
