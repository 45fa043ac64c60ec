"""What stands around a graph of format 1 or 2, so that it answers as a current one does."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from viewfuse.batch import Array, Batch
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import VectorView

Outputs = dict[str, Array]


def with_fills(views: Sequence[ViewSpec], batch: Batch) -> tuple[Batch, Array]:
    """The batch with typical values in its gaps, and the rows that had any."""
    inputs, made_up = list(batch.inputs), np.zeros(len(batch), dtype=bool)
    for view, spec in enumerate(views):
        if isinstance(spec, VectorView) and (gaps := spec.gaps(inputs[view])) is not None:
            inputs[view] = np.where(gaps, spec.fill or 0, inputs[view])
            made_up |= gaps.any(axis=1)
    return replace(batch, inputs=tuple(inputs)), made_up


def run_earlier(
    run: Callable[[Batch], Outputs], views: Sequence[ViewSpec], batch: Batch
) -> Outputs:
    """Such a graph trusts a value that was made up, so a row with one is referred.

    Format 1 also lacks two outputs, which are worked out from those that it has.
    """
    batch, made_up = with_fills(views, batch)
    found = run(batch)
    if "refer" not in found:
        found["refer"] = found["ood"] | (found["prediction_set"].sum(axis=1) > 1)
        dissents = found["view_label"] != found["label"][:, None]
        found["view_conflict"] = dissents & batch.present & found["conflict"][:, None]
    return found | {"refer": found["refer"] | made_up}
