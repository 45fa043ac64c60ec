"""What an update takes over from its parent, and the categories that it adds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.infer.kinds import MOST_CATEGORIES
from viewfuse.data.matching import feature_order, match_views
from viewfuse.data.messages import listed, shown
from viewfuse.progress import Progress
from viewfuse.schema.cells import cell_text
from viewfuse.schema.columns.base import Notation
from viewfuse.schema.columns.category import UNKNOWN, Category
from viewfuse.schema.record import Label
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.job import Rows
from viewfuse_training.prepare.gaps import FEWEST_IN_CATEGORY
from viewfuse_training.prepare.scaler import Scaler


class Growth(NamedTuple):
    """One entry for each of a view's features after the update."""

    added: Tensor
    columns: Tensor


@dataclass(frozen=True)
class Known:
    decoder: Decoder
    classes: tuple[Label, ...]
    sample: Rows
    growth: Mapping[int, Growth] = field(default_factory=dict)
    """By view, where it has gained features."""

    def with_categories(self, rows: Dataset, progress: Progress) -> "Known":
        """New categories go last in their columns, so that the old codes stay valid."""
        specs, growth = list(self.decoder.views), {}
        given = {
            own: rows.views[name] for name, own in match_views(list(rows.views), specs).items()
        }
        for view, spec in enumerate(specs):
            if not isinstance(spec, VectorView) or spec.name not in given or not spec.categories:
                continue
            specs[view] = grown = _with_categories(spec, given[spec.name], progress)
            old, new = Scaler(spec), Scaler(grown)
            keys = [own.columns * 2**20 + own.codes.long() for own in (old, new)]
            if (added := ~torch.isin(keys[1], keys[0])).any():
                growth[view] = Growth(added, new.columns)
        decoder = Decoder(specs, self.decoder.files, self.decoder.columns)
        known = replace(self, decoder=decoder, growth=growth)
        return replace(known, sample=known.widened(self.sample))

    def widened(self, rows: Rows) -> Rows:
        """The parent's rows, in none of which a new category is set."""
        features = list(rows.features)
        for view, growth in self.growth.items():
            features[view] = torch.zeros(len(rows.labels), len(growth.added))
            features[view][:, ~growth.added] = rows.features[view]
        return rows._replace(features=features)


def _with_categories(spec: VectorView, view: ViewData, progress: Progress) -> VectorView:
    if view.kind != "vector":
        return spec
    columns, rare = dict(spec.columns), dict(spec.rare)
    order, notation = (
        feature_order(spec, view.features, view.values.shape[1]),
        Notation(spec.missing),
    )
    for position in (position for position in spec.categories if order[position] >= 0):
        values, learnt = spec.categories[position], []
        codes, counts = np.unique(view.values[:, order[position]], return_counts=True)
        for code in codes[(counts >= FEWEST_IN_CATEGORY) & ~np.isnan(codes)].tolist():
            cell = view.column(order[position]).show(code)
            found = Category(values=values).read(cell, notation)
            if found == UNKNOWN and len(values) < MOST_CATEGORIES:
                values = (*values, str(cell_text(cell)))
            elif found in rare.get(position, ()):
                rare[position] = tuple(own for own in rare[position] if own != found)
            else:
                continue
            learnt.append(cell)
        if learnt:
            columns[position] = Category(values=values)
            progress.note(
                f"new categories in {shown(spec.column_name(position))}: {listed(learnt)}"
            )
    return spec.model_copy(update={"columns": columns, "rare": rare})
