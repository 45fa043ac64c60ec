"""Choose each expert's metric, kernel, lengthscale and noise by the NLL of held-out answers."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from viewfuse_training.experts.gp.closed_form.design import metrics
from viewfuse_training.experts.gp.closed_form.link import fit_link
from viewfuse_training.experts.gp.kernel import Metric, Shape, kernel, squared_distances

T = TypeVar("T")

MARGIN = 0.003
"""A candidate must lower the NLL by this share, so that ties go to the simpler choice."""
LARGEST_BIAS = 0.2
"""A metric that its own rows sway by this many deviations turns a flag's 5% into 7.5%."""
CLEAR_MARGIN = 0.1
"""The share of the NLL that such a metric must save to be worth that."""
LEARNING_FOLDS = 3
COMMON_ROWS = 30
"""With fewer values that are not 0, a column's F statistic passes its bound by chance."""
_RATES = (0.05, 30.0)
_NOISES = (0.009, 1.1)
"""With less noise the weights grow so large that float32 loses the fourth digit of an answer."""


@dataclass(frozen=True)
class Choice(Generic[T]):
    """k(x, z) = kernel(shape, rate·d²), with d² measured in `space`: a metric or a mix of views."""

    space: T
    shape: Shape = "rbf"
    rate: float = 0.6
    noise: float = 0.03
    loss: float = math.inf


class Search(Generic[T]):
    """Greedy descent from a start, on a few thousand rows, each answered without its group."""

    def __init__(
        self, start: T, measure: Callable[[T], Tensor], labels: Tensor, groups: Tensor, **first: Any
    ) -> None:
        """`first` holds the fields of the first `Choice` that are not the default."""
        self._measure, self._labels, self._blocks = measure, labels, blocks_by_size(groups)
        self._groups = groups
        self._targets = functional.one_hot(labels).float()
        self._squared = measure(start)
        self.best: Choice[T] = self._scored(Choice(start, **first), self._squared)

    def try_spaces(
        self, spaces: Iterable[T | None], fair: Callable[[], bool] = lambda: True
    ) -> None:
        """A space that is not `fair` is only taken for a clear gain."""
        for space in spaces:
            before = self.best, self._squared
            if (
                space is not None
                and self._attempt(replace(self.best, space=space), self._measure(space))
                and self.best.loss > before[0].loss * (1 - CLEAR_MARGIN)
                and not fair()
            ):
                self.best, self._squared = before

    def try_learnt(self, learn: Callable[[Tensor], T | None], groups: Tensor) -> None:
        """`learn` makes a space from the labels of the rows that a mask of `groups` marks.

        It flatters those rows, so it must also win where each is judged by a space without it.
        """
        before = self.best, self._squared
        self.try_spaces([learn(torch.ones_like(groups, dtype=torch.bool))])
        if self.best is before[0]:
            return
        distinct, means = self._groups.unique(), torch.zeros_like(self._targets)
        for fold in range(LEARNING_FOLDS):
            held = distinct[fold::LEARNING_FOLDS]
            space = learn(~torch.isin(groups, held))
            found = self._means(self.best, before[1] if space is None else self._measure(space))
            rows = torch.isin(self._groups, held)
            means[rows] = means[rows] if found is None else found[rows]
        if not _beats(fit_link(means, self._labels)[1], before[0].loss):
            self.best, self._squared = before

    def tune(self) -> None:
        """Walk the lengthscale and the noise, each for as long as that helps."""
        for name, factor, (low, high) in (("rate", 2.2, _RATES), ("noise", 3.2, _NOISES)):
            for step in (factor, 1 / factor):
                start = self.best
                while low <= (value := getattr(self.best, name) * step) <= high:
                    if not self._attempt(replace(self.best, **{name: value}), self._squared):
                        break
                if self.best is not start:
                    break

    def try_matern(self) -> None:
        for rate in (0.3, 3.0):
            trial = replace(self.best, shape="matern", rate=rate, noise=0.01)
            self._attempt(trial, self._squared)

    def _attempt(self, choice: Choice[T], squared: Tensor) -> bool:
        choice = self._scored(choice, squared)
        if better := _beats(choice.loss, self.best.loss):
            self.best, self._squared = choice, squared
        return better

    def _scored(self, choice: Choice[T], squared: Tensor) -> Choice[T]:
        means = self._means(choice, squared)
        return replace(choice, loss=math.inf if means is None else fit_link(means, self._labels)[1])

    def _means(self, choice: Choice[T], squared: Tensor) -> Tensor | None:
        similar = kernel(choice.shape, squared * choice.rate)
        similar.diagonal().add_(choice.noise)
        root, failed = torch.linalg.cholesky_ex(similar)
        return (
            None
            if failed
            else held_out_means(torch.cholesky_inverse(root), self._targets, self._blocks)
        )


def _beats(loss: float, best: float) -> bool:
    return loss < best * (1 - MARGIN) - 1e-4


def blocks_by_size(groups: Tensor) -> list[Tensor]:
    """The rows of each group, as one groups × size matrix for each size that occurs."""
    _, group, sizes = groups.unique(return_inverse=True, return_counts=True)
    rows = group.argsort(stable=True)
    return [rows[sizes[group[rows]] == size].view(-1, size) for size in sizes.unique().tolist()]


def held_out_means(inverse: Tensor, targets: Tensor, blocks: Sequence[Tensor]) -> Tensor:
    """Y_G − (A_GG)⁻¹·(A·Y)_G for each group G, with `inverse` A = (K + σ²I)⁻¹."""
    means, weights = targets.clone(), inverse @ targets
    for rows in blocks:
        means[rows] -= torch.linalg.solve(inverse[rows[:, :, None], rows[:, None]], weights[rows])
    return means


def choose_for_view(
    features: Tensor, labels: Tensor, groups: Tensor, rows: Tensor, sparse: bool = False
) -> Choice[Metric]:
    """Metrics are estimated from all of `features`, and compared on `rows`."""
    search = Search(
        metrics.plain(features, root=False),
        lambda metric: pairwise(metric, features[rows]),
        labels[rows],
        groups[rows],
    )
    search.tune()
    search.try_matern()
    search.try_spaces([metrics.plain(features, root=True)])
    if sparse:
        # The scaler has weighed these columns. A weight that a few rows could sway would make just
        # those rows look ordinary, so only the common columns may be weighed again.
        common = features.count_nonzero(0) >= COMMON_ROWS
        search.try_spaces([metrics.relevant(search.best.space, features, labels, groups, common)])
        search.tune()
        return search.best

    def try_fitted(fit: Callable[[Tensor], Metric | None]) -> None:
        def fair() -> bool:
            return metrics.own_row_bias(fit, features, groups) < LARGEST_BIAS

        search.try_spaces([fit(features)], fair)

    even = partial(metrics.standardised, root=search.best.space.root)
    try_fitted(even)
    start = even(features)
    search.try_learnt(
        lambda own: metrics.relevant(start, features[own], labels[own], groups[own]), groups
    )
    base = search.best.space
    for power in (0.25, 0.5):
        try_fitted(partial(metrics.whitened, base, power=power))
    search.tune()
    return search.best


def choose_joint(
    squared: Sequence[Tensor], skill: Tensor, labels: Tensor, groups: Tensor
) -> Choice[Tensor]:
    """The joint expert, whose d² is a weighted mean of the views' `squared` distances.

    Weights start at the views' skill, the share of the labels' entropy that each explains.
    """
    stacked = torch.stack(list(squared))
    search = Search(
        skill / skill.sum(), lambda mix: torch.tensordot(mix, stacked, 1), labels, groups
    )
    search.tune()
    search.try_matern()
    for view in skill.argsort(descending=True).tolist()[: min(int(skill.count_nonzero()), 8)]:
        for factor in (0.4, 2.5):
            before = search.best
            mix = before.space.clone()
            mix[view] *= factor
            search.try_spaces([mix / mix.sum()])
            if search.best is not before:
                break
    search.tune()
    return search.best


def pairwise(metric: Metric, features: Tensor) -> Tensor:
    mapped = metric(features)
    return squared_distances(mapped, mapped).fill_diagonal_(0)
