"""Rows that are no fair test: those that the model has learnt, and those kept for their flag."""

from dataclasses import replace
from itertools import islice

import numpy as np

from viewfuse.artifact.digests import MOST_DIGESTS, row_digests
from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array, Batch
from viewfuse.data.source import Source
from viewfuse.data.weights import copies, weighting_note
from viewfuse_evaluation.findings import Evaluation
from viewfuse_evaluation.promises import doubt

LEARNT_SHARE = 0.2
"""With more of the rows learnt, no promise counts as kept. A few equal rows occur by chance."""
FEWEST_DRAWN = 30
"""With fewer rows that stand for traffic, figures over all the rows say more than theirs would."""
MOST_COPIES = 100_000


class Traffic:
    """How often each row counts, so that rows from a store stand for the traffic they came from."""

    def __init__(self, weights: Array) -> None:
        self._drawn = int(np.count_nonzero(weights))
        self.biased = self._drawn < min(FEWEST_DRAWN, len(weights))
        self.counts: Array = np.broadcast_to(1, len(weights))  # That takes no memory.
        if not self.biased and weights.size and np.ptp(weights):
            own = copies(weights, max(MOST_COPIES, len(weights)))
            self.counts = np.bincount(own, minlength=len(weights))
        self.copied = bool(self.counts.max(initial=0) > 1)

    @classmethod
    def of(cls, source: Source) -> "Traffic":
        if all(c.sampled is None and c.weights is None for c in islice(source.chunks(), 1)):
            return cls(np.broadcast_to(1.0, source.rows))
        return cls(np.concatenate([chunk.traffic for chunk in source.chunks()]))

    def notes(self) -> list[str]:
        notes = []
        if chosen := len(self.counts) - self._drawn:
            effect = (
                "make the figures worse than they usually are" if self.biased else "are left out"
            )
            notes.append(
                f"{chosen:,} rows were kept for their flag, or among unlabelled rows, and {effect}"
            )
        if self.copied:
            notes.append(
                f"{weighting_note(self.counts)}. They stand for "
                f"{self.counts.sum():,} rows of traffic"
            )
        return notes


class Leakage:
    """`learnt` holds the digests of the rows that the model has met, if it keeps them."""

    def __init__(
        self, traffic: Traffic, learnt: Array | None = None, manifest: Manifest | None = None
    ) -> None:
        self._traffic, self._learnt, self._stands_for = traffic, learnt, 1.0
        """The training rows for each digest. Of large data, only the sample has them."""
        if manifest and learnt is not None and len(learnt):
            rows, most = (
                manifest.figures["rows"],
                manifest.settings.get("sample_rows", MOST_DIGESTS),
            )
            self._stands_for = max(rows / len(learnt), 1) if rows > min(most, MOST_DIGESTS) else 1
        self._learnt_rows = 0

    def add(self, batch: Batch) -> None:
        if self._learnt is not None:
            self._learnt_rows += int(np.isin(row_digests(batch), self._learnt).sum())

    def qualify(self, found: Evaluation) -> Evaluation:
        """The findings, with a note on such rows, and without the verdicts that they spoil."""
        notes, promises = list(found.notes), found.promises
        rows = np.count_nonzero(self._traffic.counts)
        if self._learnt is not None and self._learnt_rows:
            at_least = "at least " * (self._stands_for > 1)
            notes.append(
                f"the model has learnt {at_least}{self._learnt_rows:,} of these {rows:,} "
                "rows, which makes every figure look better than it will on new rows"
            )
        if self._learnt_rows * self._stands_for > LEARNT_SHARE * rows:
            advice = "Evaluate on rows that the model has not learnt."
            promises = doubt(promises, ("kept", "unclear"), advice)
        if self._traffic.biased:
            advice = "Label more of the rows that the server drew at random."
            promises = doubt(promises, ("kept", "unclear", "broken"), advice)
        learnt_rows = None if self._learnt is None else self._learnt_rows
        notes += self._traffic.notes()
        return replace(found, notes=notes, promises=promises, learnt_rows=learnt_rows)
