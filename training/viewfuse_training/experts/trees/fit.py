"""Grow trees beside the experts that read plain columns, if held-out rows favour them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from viewfuse_training.experts.stacking import fit_slopes
from viewfuse_training.experts.trees.graph import Trees
from viewfuse_training.experts.trees.grow import TreeEnsemble, grow_boosted, grow_forest
from viewfuse_training.fusion.gates import Opinions, log_prior
from viewfuse_training.job import Job, Rows

FEWEST_ROWS, MOST_CLASSES = 200, 32
PILOT_TREES, FOREST_TREES = 24, 120
PILOT_RATIO = 1.4
"""A small forest whose NLL is over this many times the expert's shows that trees cannot help."""
CHANCE_ROWS = 8.0
"""Three more slopes save a few rows' worth of NLL by chance. Trees must save this many."""
_STEP_ROWS = 512


@dataclass(frozen=True)
class Grown:
    served: Trees
    unseen: list[Tensor]
    """For each ensemble, held-out rows × trees: marks those that have not learnt a row's group."""
    figures: dict[str, Any]

    def held_out(self, opinions: Opinions, features: Sequence[Tensor], picks: Tensor) -> Opinions:
        pieces = [
            self.served(Opinions(*(own[step] for own in opinions)), rows, unseen).scores
            for step, rows, unseen in self._steps(features, picks)
        ]
        return opinions._replace(scores=torch.cat(pieces))

    def terms(self, features: Sequence[Tensor], picks: Tensor) -> Tensor:
        steps = self._steps(features, picks)
        return torch.cat([self.served.terms(rows, unseen) for _, rows, unseen in steps])

    def _steps(self, features: Sequence[Tensor], picks: Tensor) -> Any:
        for start in range(0, len(picks), _STEP_ROWS):
            step = slice(start, start + _STEP_ROWS)
            yield step, [own[step] for own in features], [own[picks[step]] for own in self.unseen]


def fit_trees(
    job: Job, sample: Rows, rows: Rows, clean: Opinions, reads: Tensor | None
) -> list[Grown]:
    """Trees join the joint expert, or without one each view's. `clean` is of `rows`."""
    plain = [spec.has_columns and not (spec.encoder or spec.is_sparse) for spec in job.views]
    readers = dict(enumerate([view] for view in range(len(plain))))
    if reads is not None:
        readers = {len(plain): reads.nonzero()[:, 0].tolist()}
    able = {e: own for e, own in readers.items() if all(plain[view] for view in own)}
    steps = job.progress.track(able.items(), "growing trees") if job.classes <= MOST_CLASSES else ()
    found = (_try_trees(job, sample, rows, clean, expert, views) for expert, views in steps)
    return [own for own in found if own]


def _try_trees(
    job: Job, sample: Rows, rows: Rows, clean: Opinions, expert: int, views: list[int]
) -> Grown | None:
    sample, judged = sample.take(sample.present[:, views].all(1)), rows.present[:, views].all(1)
    keys, groups = sample.groups.unique(return_inverse=True)
    if judged.sum() < FEWEST_ROWS or len(keys) < 2:
        return None
    x = torch.cat([sample.features[view] for view in views], dim=1).cpu().numpy()
    data = x, np.eye(job.classes)[sample.labels.cpu()], groups.cpu().numpy()
    random, picks = np.random.RandomState(job.settings.seed), judged.nonzero()[:, 0]
    features, labels = [own[picks] for own in rows.features], rows.labels[picks]
    scores, informed = clean.scores[picks, expert], clean.informed[picks, expert, None]
    prior = log_prior(rows.labels, job.classes)
    place = functional.one_hot(torch.tensor(expert), clean.scores.shape[1]).float()
    group_of = torch.searchsorted(keys, rows.groups).clamp(max=len(keys) - 1)

    def joined(*ensembles: TreeEnsemble) -> tuple[Grown, Tensor]:
        unseen = [torch.tensor(own.unseen).to(job.device)[group_of] for own in ensembles]
        grown = Grown(Trees(ensembles, views, place).to(job.device), unseen, {})
        return grown, grown.terms(features, picks).transpose(0, 1)

    def stacked(*terms: Tensor) -> tuple[Tensor, float]:
        # Each term holds the prior, so that alone may count negatively.
        both = torch.stack([*terms, informed * prior, -informed * prior]).double()
        start = both.new_tensor([1 / len(terms)] * len(terms) + [0, 0])
        slopes, loss = fit_slopes(both, labels, start)
        return torch.cat([slopes[:-2], slopes[-2:-1] - slopes[-1:]]).float(), loss

    alone = stacked(scores)[1]
    least = CHANCE_ROWS / len(labels)
    if alone < 2 * least:
        return None
    pilot = grow_forest(*data, PILOT_TREES, random)
    if stacked(joined(pilot)[1][0])[1] > PILOT_RATIO * alone:
        return None
    grown, terms = joined(grow_forest(*data, FOREST_TREES, random), grow_boosted(*data, random))
    slopes, loss = stacked(scores, *(informed * terms))
    if not loss < alone - least:
        return None
    grown.served.set_slopes(slopes, prior)
    names = [job.views[view].name for view in views]
    grown.figures.update(views=names, nll_saved=round(alone - loss, 4))
    return grown
