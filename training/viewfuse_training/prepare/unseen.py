"""The sample's features as they would be if each row's group had had no part in the scaling.

A training row always lies inside the range that it helped to set, and its rarest words and its
categories are known. A new row differs, so thresholds fitted on the one would not hold for it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.job import Rows
from viewfuse_training.prepare.gaps import FEWEST_IN_CATEGORY
from viewfuse_training.prepare.scaler import LIMIT, Scaler, gap_places, number_columns


def unseen_rows(sample: Rows, views: Sequence[ViewSpec]) -> Rows:
    """What to ask a model about in place of `sample`, when it has left the row out.

    The result is in the coordinates of the sample. A view with an encoder comes back as it is.
    """
    features, gaps = list(sample.features), sample.gaps.clone()
    for view, (stem, place) in gap_places(views).items():
        spec, has = views[view], sample.present[:, view] > 0
        groups = sample.groups[has].unique(return_inverse=True)[1]
        if not isinstance(spec, VectorView) or spec.encoder or not groups.any():
            continue
        own = features[view][has]
        if spec.sparse:
            own = stem.with_gaps(own, _too_rare(own[:, :-1] != 0, groups, spec.sparse.fewest_rows))
        elif isinstance(stem, Scaler):
            rare = _too_rare(
                (own == 1) & (stem.codes >= 0).to(own.device), groups, FEWEST_IN_CATEGORY
            )
            unknown = torch.zeros_like(gaps[has, place])
            for index, column in enumerate(spec.categories, spec.width):
                unknown[:, index] = rare[:, stem.columns == column].any(1)
            gaps[has, place] |= unknown
            own, numbers = stem.with_gaps(own, unknown), len(number_columns(spec))
            own[:, :numbers] = _beyond_others_range(own[:, :numbers], groups)
        features[view] = own if has.all() else features[view].index_put((has,), own)
    return sample._replace(features=features, gaps=gaps)


def _too_rare(marks: Tensor, groups: Tensor, fewest_rows: int) -> Tensor:
    """Those of `marks` whose column is marked in too few rows of other groups."""
    rows, columns = marks.nonzero().T
    cells = groups[rows] * marks.shape[1] + columns
    _, cell, in_group = cells.unique(return_inverse=True, return_counts=True)
    rare = columns.bincount()[columns] - in_group[cell] < fewest_rows
    return marks.index_put((rows, columns), rare)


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
