"""The sample's features as they would be if each row's group had had no part in the scaling.

A training row always lies inside the range that it helped to set, and its rarest words are always
known. A new row differs in both, so thresholds fitted on the one would not hold for the other.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.job import Rows
from viewfuse_training.prepare.scaler import LENGTH_WEIGHT, LIMIT, direction_and_length


def unseen_features(sample: Rows, views: Sequence[ViewSpec]) -> list[Tensor]:
    """What to ask a model about in place of `sample.features`, when it has left the row out.

    The result is in the coordinates of the sample. A view with an encoder comes back as it is.
    """
    result = []
    for spec, features, has in zip(views, sample.features, sample.present.T > 0, strict=True):
        groups = sample.groups[has].unique(return_inverse=True)[1]
        if isinstance(spec, VectorView) and spec.encoder is None and groups.any():
            own = features[has]
            if spec.sparse:
                own = _without_own_words(own, groups, spec.sparse.fewest_rows)
            else:
                own = _beyond_others_range(own, groups)
            features = own if has.all() else features.index_put((has,), own)
        result.append(features)
    return result


def _without_own_words(features: Tensor, groups: Tensor, fewest_rows: int) -> Tensor:
    """Blank the columns that too few rows of other groups have, and scale the rest again."""
    roots = features[:, :-1] * (features[:, -1:] / LENGTH_WEIGHT).expm1()
    rows, columns = roots.nonzero().T
    cells = groups[rows] * roots.shape[1] + columns
    _, cell, in_group = cells.unique(return_inverse=True, return_counts=True)
    blank = columns.bincount()[columns] - in_group[cell] < fewest_rows
    roots[rows[blank], columns[blank]] = 0
    return direction_and_length(roots)


def _beyond_others_range(features: Tensor, groups: Tensor) -> Tensor:
    """Measure a value that lies outside the other groups' range in units of that range.

    Where the others are constant, the column would have been unused, and takes their value.
    """
    low, high = -_others_highest(-features, groups), _others_highest(features, groups)
    centre = features.median(0).values.clamp(low, high)
    stretch = (1 / (high - low)).clamp(min=1).where(high > low, 0)
    stretched = (centre + (features - centre) * stretch).clamp(-LIMIT, LIMIT)
    return stretched.where((features < low) | (features > high), features)


def _others_highest(features: Tensor, groups: Tensor) -> Tensor:
    highest, rows = features.max(0)
    holds_it = groups[:, None] == groups[rows]
    return torch.where(holds_it, features.masked_fill(holds_it, -torch.inf).amax(0), highest)
