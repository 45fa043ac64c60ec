"""Rank the features by their effects in a small sample of the rows."""

from typing import Any

import numpy as np

from viewfuse import Predictor
from viewfuse.batch import Array, Batch
from viewfuse.explain.ranking import FeatureRanking
from viewfuse.progress import Progress
from viewfuse_evaluation.scan import Sample, rows_that_fit

FEWEST_ROWS, MOST_ROWS = 10, 100
COST = 2**17
"""Between those two, the sample has as many rows as this many runs of the graph explain."""
RANKED = 15
LISTED = 1000
"""Of each row's features. Those beyond have the least effect, and count as none."""


class Drivers:
    """It has a sample of its own, since a text is explained from its words."""

    def __init__(self, predictor: Predictor, most_rows: int, seed: int) -> None:
        self._predictor = predictor
        affordable = min(max(COST // predictor.explainer.cost, FEWEST_ROWS), MOST_ROWS)
        self._sample = Sample(
            min(most_rows, affordable, rows_that_fit(predictor.manifest.views)), seed
        )

    def add(self, batch: Batch, chosen: Array) -> None:
        columns = {"present": batch.present}
        for view, spec in enumerate(self._predictor.manifest.views):
            columns[f"view {view}"] = batch.inputs[view]
            if spec.cell_type == "string" and not spec.has_columns:
                texts = batch.originals.get(spec.name, [None] * len(batch))
                columns[f"text {spec.name}"] = np.array(texts, dtype=object)
        self._sample.add({name: values[chosen] for name, values in columns.items()})

    def ranking(self, progress: Progress) -> dict[str, Any] | None:
        predictor, columns = self._predictor, self._sample.columns
        if not columns:
            return None
        inputs = tuple(values for name, values in columns.items() if name.startswith("view "))
        texts = {
            n.removeprefix("text "): list(c) for n, c in columns.items() if n.startswith("text ")
        }
        batch = Batch(inputs, columns["present"], texts)
        found = predictor.explainer.explain(predictor.run, batch, LISTED)
        return FeatureRanking(progress.track(found, "explaining", len(batch))).summary(RANKED)
