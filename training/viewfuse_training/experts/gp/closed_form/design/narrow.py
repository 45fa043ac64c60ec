"""Give narrow views a learnt metric, where it beats the design that the search has chosen.

The metric has enough numbers to fit the labels that it is learnt from. So it is learnt on some
groups of rows and compared on the others, and if it is adopted only the others calibrate.
"""

from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from viewfuse_training.experts.gp.closed_form.design.choice import Design, search_rows
from viewfuse_training.experts.gp.closed_form.design.relevance import count_graded, learn_metrics
from viewfuse_training.experts.gp.closed_form.design.search import Search, pairwise
from viewfuse_training.experts.gp.kernel import Shape
from viewfuse_training.folds import first_with
from viewfuse_training.job import Rows

LEARNING_SHARE, MOST_LEARNING_ROWS = 1 / 3, 2048
RARE_CLASS_ROWS = 60
"""A smaller class needs all of its rows to calibrate, so it gives none to learn from."""
LEAST_ROWS, ROWS_PER_FEATURE = 100, 10
"""With fewer rows to learn from, the gains would be mostly chance."""
MOST_GRADED, MOST_COLUMNS = 64, 256
"""The narrow views together have at most this many features with over two values, and in all."""
FEWEST_COLUMNS = 5
"""With fewer, there is little to weigh, and a feature that matters only where rows are scarce
would be dropped: the answers there would be wrong with small error bars."""
LEAST_SHARE = 0.5
"""Of the joint expert's distance. Narrow views with less cannot change the answers much."""
NEGLIGIBLE_SHARE = 0.01
"""The joint expert needs every view that it reads, so it does not read one for less than this."""
MARGIN = 0.01
"""The share of the NLL that a learnt metric must save, since it costs the calibration rows."""
CHANCE = 0.4
"""Over the root of the number of rows compared, about two standard errors of a saving in NLL."""


def refine_narrow(design: Design, rows: Rows) -> Design:
    """`design`, or one with learnt metrics. `rows` are in random order."""
    learning = learning_rows(rows.labels, rows.groups)
    narrow = _narrow_views(rows, int(learning.sum()))
    complete = design.has_experts(rows.present)[:, narrow if design.mix is None else [*narrow, -1]]
    complete = complete.all(1)
    own, others = rows.take(complete & learning), rows.take(complete & ~learning)
    if not narrow or min(len(own.labels), len(others.labels)) < LEAST_ROWS:
        return design
    others = others.take(search_rows(others.labels))
    squared = {v: pairwise(metric, others.features[v]) for v, metric in enumerate(design.metrics)}
    if design.mix is None:
        rivals = [(squared[v], design.shapes[v], design.noises[v]) for v in narrow]
        wide = {}
    else:
        terms = {v: design.mix[v] * squared[v] for v in squared if design.mix[v] > 0}
        rivals = [(reduce(torch.add, terms.values()), design.shapes[-1], design.noises[-1])]
        wide = {v: term for v, term in terms.items() if v not in narrow}
        if sum(map(_typical, wide.values())) > (1 - LEAST_SHARE) * _typical(rivals[0][0]):
            return design

    metrics, noise = learn_metrics([own.features[v] for v in narrow], own.labels)
    learnt = {v: pairwise(m, others.features[v]) for v, m in zip(narrow, metrics, strict=True)}
    least = NEGLIGIBLE_SHARE * sum(map(_typical, learnt.values()))
    read = [v for v in narrow if _typical(learnt[v]) >= least]
    together = reduce(torch.add, [*(learnt[v] for v in read), *wide.values()])
    joint = _search(together, "rbf", noise, others)
    to_beat = min(_search(*rival, others).best.loss for rival in rivals)
    # Tuning takes several factorisations, and seldom saves a candidate that starts behind.
    if joint.best.loss < to_beat:
        joint.tune()
    if not to_beat - joint.best.loss > max(MARGIN * to_beat, CHANCE / len(others.labels) ** 0.5):
        return design

    views = len(design.metrics)
    chosen, shapes, noises = list(design.metrics), design.shapes[:views], design.noises[:views]
    mix = rows.present.new_zeros(views)
    for view in wide:
        mix[view] = design.mix[view]  # type: ignore[index]
    for view, metric in zip(narrow, metrics, strict=True):
        if view in read:
            scale = 0.6 / _typical(learnt[view])
            alone = _search(learnt[view] * scale, "rbf", noise, others)
            alone.tune()
            alone.try_matern()
            scale *= alone.best.rate
            chosen[view], mix[view] = metric.scaled(scale), 1 / scale
            shapes[view], noises[view] = alone.best.shape, alone.best.noise
    refined = Design(chosen, shapes, noises, None, rows.groups[learning].unique())
    if mix.count_nonzero() < 2:
        return refined
    shapes, noises = [*shapes, joint.best.shape], [*noises, joint.best.noise]
    return replace(refined, shapes=shapes, noises=noises, mix=mix * joint.best.rate)


def learning_rows(labels: Tensor, groups: Tensor) -> Tensor:
    """Marks whole groups from the end of shuffled rows, with no row of a rare class among them."""
    _, group, sizes = first_with(groups).unique(return_inverse=True, return_counts=True)
    sizes[group[labels.bincount()[labels] < RARE_CLASS_ROWS]] = 0
    wanted = min(LEARNING_SHARE * int(sizes.sum()), MOST_LEARNING_ROWS)
    return ((sizes.flip(0).cumsum(0).flip(0) <= wanted) & (sizes > 0))[group]


def _narrow_views(rows: Rows, learning: int) -> list[int]:
    """As many of the narrowest views as the limits allow."""
    narrow, columns, graded = [], 0, 0
    for view, features in sorted(enumerate(rows.features), key=lambda pair: pair[1].shape[1]):
        if columns + features.shape[1] <= MOST_COLUMNS:
            own = count_graded(features[rows.present[:, view] > 0])
            if graded + own <= min(MOST_GRADED, learning / ROWS_PER_FEATURE):
                narrow.append(view)
                columns, graded = columns + features.shape[1], graded + own
    return narrow if columns >= FEWEST_COLUMNS else []


def _search(squared: Tensor, shape: Shape, noise: float, rows: Rows) -> Search[None]:
    return Search(
        None, lambda _: squared, rows.labels, rows.groups, shape=shape, rate=1.0, noise=noise
    )


def _typical(squared: Tensor) -> float:
    """The mean, since most rows of a sparse view may be at no distance from one another."""
    return max(float(squared.mean()), 1e-12)
