"""Each view's share in a row's label, and the features that drove it or make the row strange."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.errors import SettingsError
from viewfuse.explain.features import (
    FEATURES,
    MOST_EDITS,
    Cells,
    Columns,
    Features,
)
from viewfuse.explain.shapley import most_coalitions, shapley_shares
from viewfuse.explain.trials import Graph, TrialOutputs, Trials
from viewfuse.schema.views.vector import VectorView

Explanation = dict[str, Any]

TOP = 10
BLOCKS = 512
"""A vector with too many edits is first tried in this many blocks."""
MEDIA_COST = 16
"""A row of a model with an image or a text counts as this many rows of vectors."""
LEAST_EFFECT = 1e-5
"""Below this, an effect cannot be told from the rounding of float32."""
_FLAGS = ("ood", "view_ood", "conflict", "view_conflict")


class Effects(NamedTuple):
    """Of the features of one view. `numbers` says which feature each entry belongs to."""

    view: str
    features: Features
    numbers: Array
    on_label: Array
    on_flags: Array


def class_prior(manifest: Manifest) -> Array:
    """Each class's share of the training rows. They are equal if the artifact has no counts."""
    counts = np.array(manifest.figures.get("class_counts") or [1] * len(manifest.classes))
    return counts / counts.sum()


class Explainer:
    """It holds nothing of any row, so threads can share it."""

    def __init__(self, manifest: Manifest, decoder: Decoder) -> None:
        self._specs, self._classes, self._decoder = manifest.views, manifest.classes, decoder
        self._prior = class_prior(manifest)
        self._columns = {
            spec.name: Columns(spec) for spec in self._specs if isinstance(spec, VectorView)
        }

    @property
    def cost(self) -> int:
        """The most rows that the graph runs to explain one, times `MEDIA_COST` where it applies."""
        copies = 1 + most_coalitions(len(self._specs))
        for spec in self._specs:
            if columns := self._columns.get(spec.name):
                edits = len(columns.owners)
                copies += 2 * min(edits, MOST_EDITS) + 1 + BLOCKS * (edits > MOST_EDITS)
            else:
                copies += FEATURES[spec.kind].most_edits(spec)
        return copies * (1 if len(self._columns) == len(self._specs) else MEDIA_COST)

    def explain(
        self, graph: Graph, batch: Batch, top: int = TOP, ids: Sequence[Any] | None = None
    ) -> Iterator[Explanation]:
        """One explanation for each row. `batch.originals` must have the texts."""
        if isinstance(top, bool) or not isinstance(top, int | np.integer) or top < 1:
            raise SettingsError(f"top: expected a whole number of 1 or more, got {top!r}")
        for index in range(len(batch)):
            trials = Trials(graph, batch.take(slice(index, index + 1)), self._prior)
            present = np.flatnonzero(batch.present[index]).tolist()
            shares = np.zeros(len(self._specs))
            shares[present] = shapley_shares(trials.with_views, len(present))
            effects = [
                _effects(trials, view, self._specs[view].name, features)
                for view in present
                if len((features := self._features(batch, index, view)).owners)
            ]
            found = {} if ids is None or ids[index] is None else {"id": ids[index]}
            found["label"] = self._classes[trials.label]
            found["views"] = dict(zip(self._decoder.by_view, shares.tolist(), strict=True))
            found["features"] = _largest(effects, [e.on_label for e in effects], top)
            if any(trials.answer[flag].any() for flag in _FLAGS):
                found["strange"] = _largest(effects, [e.on_flags.clip(0) for e in effects], top)
            yield found

    def _features(self, batch: Batch, index: int, view: int) -> Features:
        spec, values = self._specs[view], batch.inputs[view][index]
        if spec.name in self._columns:
            return Cells(self._columns[spec.name], values)
        original = batch.originals.get(spec.name, {index: None})[index]
        return FEATURES[spec.kind](spec, self._decoder.by_view[spec.name], values, original)


def _effects(trials: Trials, view: int, name: str, features: Features) -> Effects:
    edits = np.arange(len(features.owners))
    if len(edits) > MOST_EDITS and isinstance(features, Cells):
        edits = _promising(trials, view, features)
    numbers, owner = np.unique(features.owners[edits], return_inverse=True)
    on_label, on_flags = (
        np.bincount(owner, fall * features.weights[edits])
        for fall in _falls(trials, view, trials.with_changes(view, features.edited, edits))
    )
    if trials.answer["view_ood"][view] and isinstance(features, Cells):
        # A score levels off far from the data, so mending one of two wild cells may not lower it.
        # Each of them alone still makes a typical vector strange.
        alone = trials.with_changes(view, features.alone, numbers)
        typical = trials.with_changes(view, features.typical, numbers[:1])
        on_flags = (on_flags + (alone.view_ood_score - typical.view_ood_score)[:, view]) / 2
    return Effects(name, features, numbers, on_label, on_flags)


def _falls(trials: Trials, view: int, found: TrialOutputs) -> tuple[Array, Array]:
    """What each change takes off the evidence, and off the score of the flag nearest the view."""
    own, answer = trials.own, trials.answer
    if answer["view_ood"][view]:
        flag = (own.view_ood_score - found.view_ood_score)[:, view]
    elif answer["ood"]:
        flag = own.ood_score - found.ood_score
    else:
        disputed = answer["conflict"] or answer["view_conflict"].any()
        flag = (own.conflict_score - found.conflict_score) * disputed
    return own.evidence - found.evidence, flag


def _promising(trials: Trials, view: int, cells: Cells) -> Array:
    """The edits of the features in the blocks that matter most, up to `MOST_EDITS` of them."""
    count = len(cells.owners)
    size = -(-count // BLOCKS)
    blocks = np.arange(-(-count // size))
    found = trials.with_changes(view, partial(cells.without_blocks, size=size), blocks)
    promise = sum(
        np.abs(f) / max(np.abs(f).max(), LEAST_EFFECT) for f in _falls(trials, view, found)
    )
    # All the edits of a feature go with the block of its first, and are taken or left together.
    first = np.searchsorted(cells.owners, cells.owners)
    order = np.argsort(-np.asarray(promise)[first // size], kind="stable")
    taken = order[:MOST_EDITS]
    return taken[cells.owners[taken] != cells.owners[order[MOST_EDITS]]]


def _largest(views: Sequence[Effects], effects: Sequence[Array], top: int) -> list[dict[str, Any]]:
    listed = []
    for view, values in zip(views, effects, strict=True):
        for place in np.argsort(-np.abs(values), kind="stable")[:top].tolist():
            if abs(effect := float(values[place])) >= LEAST_EFFECT:
                name, value = view.features.describe(int(view.numbers[place]))
                listed.append(
                    {"view": view.view, "feature": name, "value": value, "effect": effect}
                )
    return sorted(listed, key=lambda entry: -abs(entry["effect"]))[:top]
