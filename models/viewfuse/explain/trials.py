"""Ask the graph about changed copies of one row."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from viewfuse.batch import Array, Batch

Graph = Callable[[Batch], Mapping[str, Array]]

PIECE_ROWS = 256
PIECE_BYTES = 4 * 2**20
"""Copies are made and run a piece at a time, so a wide row or a large image takes no more."""
LEAST_PROBABILITY = 1e-30
"""Keeps the log odds finite where float32 has rounded a probability to 0."""


class TrialOutputs(NamedTuple):
    """What the graph says of each copy."""

    evidence: Array
    """The log odds of the row's label, less those of the label's prior."""
    ood_score: Array
    conflict_score: Array
    view_ood_score: Array


def log_odds(probabilities: Array, label: int) -> Array:
    """The other classes are summed, since 1 − p has no digits left when p is near 1."""
    chances = np.maximum(probabilities.astype(np.float64), LEAST_PROBABILITY)
    return np.log(chances[..., label] / np.delete(chances, label, axis=-1).sum(axis=-1))


class Trials:
    """`row` is a batch of one. `answer` holds its outputs, and `own` its readings."""

    def __init__(self, graph: Graph, row: Batch, prior: Array) -> None:
        self._graph, self.row = graph, row
        outputs = graph(row)
        self.answer = {name: values[0] for name, values in outputs.items()}
        self.label = int(self.answer["label"])
        self._prior = log_odds(prior, self.label)
        self._step = max(1, min(PIECE_ROWS, PIECE_BYTES // row.nbytes))
        self.own = self._read(outputs, row.present)

    def with_views(self, members: Array) -> Array:
        """The evidence from each subset of the row's present views."""
        masks = np.zeros((len(members), len(self.row.inputs)), dtype=bool)
        masks[:, self.row.present[0]] = members

        def copies(present: Array) -> Batch:
            batch = self.row.take(np.zeros(len(present), dtype=int))
            for values, kept in zip(batch.inputs, present.T, strict=True):
                values[~kept] = 0
            return Batch(batch.inputs, present)

        return self._run(copies, masks).evidence

    def with_changes(
        self, view: int, change: Callable[[Array], tuple[Array, Array]], keys: Array
    ) -> TrialOutputs:
        """One copy for each of `keys`, whose `view` is what `change` makes of that key."""

        def copies(piece: Array) -> Batch:
            inputs = [
                values if other == view else values.repeat(len(piece), axis=0)
                for other, values in enumerate(self.row.inputs)
            ]
            present = self.row.present.repeat(len(piece), axis=0)
            inputs[view], present[:, view] = change(piece)
            return Batch(tuple(inputs), present)

        return self._run(copies, keys)

    def _run(self, copies: Callable[[Array], Batch], keys: Array) -> TrialOutputs:
        batches = (copies(keys[at : at + self._step]) for at in range(0, len(keys), self._step))
        pieces = [self._read(self._graph(batch), batch.present) for batch in batches]
        return TrialOutputs(*map(np.concatenate, zip(*pieces, strict=True)))

    def _read(self, outputs: Mapping[str, Array], present: Array) -> TrialOutputs:
        # Deleting a text's only word can leave no view, and so no evidence and nothing strange.
        seen = present.any(axis=1)
        return TrialOutputs(
            np.where(seen, log_odds(outputs["probabilities"], self.label) - self._prior, 0),
            np.where(seen, outputs["ood_score"], 0),
            np.where(seen, outputs["conflict_score"], 0),
            np.where(present, outputs["view_ood_score"], 0),
        )
