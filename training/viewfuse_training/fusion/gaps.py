"""What an empty cell or an unknown category costs its row, fitted by blanking held-out cells.

The stem fills a gap, so an expert answers as surely as if the fill had been measured. Answers to
rows with and without some cells show how much of that evidence to keep, and how much was lost.
"""

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.sparse import csr_array
from torch import Tensor, nn

from viewfuse.batch import Array
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.fusion.damage import FEWEST_ROWS, MOST_FEATURE_CELLS, Ask
from viewfuse_training.fusion.gates import Opinions, log_prior
from viewfuse_training.fusion.standardise import centre_and_gain
from viewfuse_training.job import Job, Rows
from viewfuse_training.method import Discount, Fused, HeldOut
from viewfuse_training.prepare.scaler import gap_places

ROWS_PER_GAP, MOST_ROWS, MOST_CELLS, STEPS = 60, 2000, 100_000, 40
"""The effort: the blanked rows, the most rows × experts × classes, and the steps of each fit."""
LARGEST_LOAD, LARGEST_POWER = 7.0, 4.0
LEAST_WEIGHT = 0.02
"""A view that has lost all still outweighs one of pure noise, and so flags the row."""
LEAST_INFORMATION = 0.05
"""Of the classes' Gini impurity. A view that tells less than this has little to lose."""
PENALTY = 0.2
"""On each unit of cost, in rows' worth of loss. Of many idle columns, most then cost nothing."""
RISES = (0.5, 12.0)
"""In spreads of the distance: for any gap, and for the loss of all that a view tells."""
RARE, USUAL = 0.05, 0.5
"""A gap is strange as far as it was rarer in training than the first share. Above the second it is
the rule, for which the thresholds are fitted, and the view has lost nothing."""


class Gaps(nn.Module):
    """Each part of a `Discount` comes from shares s = exp(−(Σ_j gap_j·cost_j)^power).

    A power above 1 lets columns stand in for one another: each costs little, and all cost much.
    The shares are `kept`; `known`, which is left of what a view tells about the class; and two by
    which rise = spread·Σ `RISES`·(1 − s). One of those has each gap's rarity for its cost, and the
    other has the costs of `known` times that rarity.
    """

    costs: Tensor
    powers: Tensor
    rises: Tensor
    learnt: Tensor
    shifts: Tensor | None

    def __init__(
        self, costs: list[Tensor], powers: list[float], spread: Tensor, learnt: Tensor
    ) -> None:
        """`learnt` is gaps × V, and marks those that are features."""
        super().__init__()
        self.classes, self.owners = 0, learnt[learnt.any(1)]
        self.register_buffer("learnt", learnt.any(1).nonzero()[:, 0])
        self.register_buffer("shifts", None)
        widths = [own.shape[1] for own in costs]
        self.widths = [*widths[:2], sum(widths[2:])]
        self.register_buffer("costs", torch.cat(costs, dim=1).float())
        self.register_buffer("powers", torch.tensor(powers).repeat_interleave(torch.tensor(widths)))
        self.register_buffer("rises", torch.cat([rise * spread.diag() for rise in RISES]))

    def forward(self, gaps: Tensor) -> Discount:
        kept, known, familiar = _share(gaps @ self.costs, self.powers).split(self.widths, dim=1)
        shifts = None
        if self.shifts is not None:
            marks = gaps.index_select(1, self.learnt)
            shifts = (marks @ self.shifts).view(-1, self.widths[1], self.classes)
        own = kept[:, : self.widths[1]]
        weights = own.minimum(known).clamp(min=LEAST_WEIGHT) / own
        return Discount(kept, shifts, weights, (known > 0.5).float(), (1 - familiar) @ self.rises)


def fit_gaps(
    job: Job,
    rows: Rows,
    clean: Opinions,
    ask: Ask,
    reads: Tensor | None = None,
    deep: Mapping[int, tuple[nn.Module, Tensor]] | None = None,
) -> tuple[Gaps | None, Tensor | None]:
    """The costs, and `Discount.kept` of `rows`, on which `clean` holds the held-out opinions.

    With p an expert's answer, q its answer with cells blanked, and G the Gini impurity:

    - `kept` has the least cross-entropy from p to q, once q's evidence is times `kept`;
    - 1 − `known` is fitted to ‖p − q‖² / (G(prior) − mean G(p)). A learnt gap is no fault of the
      answer, so it keeps all, and there G(p) − mean G(p) of its own rows stands for ‖p − q‖².

    `reads` marks the joint expert's views. `deep` has the encoder and its inputs, for each vector
    that has passed one.
    """
    if not (places := gap_places(job.views)):
        return None, None
    present, chances = rows.present.cpu(), clean.scores.cpu().double().softmax(2)
    unmeasured = torch.cat([stem.unmeasured() for stem, _ in places.values()])
    owners, learnt = torch.zeros(len(unmeasured), len(job.views)), torch.zeros_like(unmeasured)
    for view, (_, place) in places.items():
        spec = cast(VectorView, job.views[view])
        owners[place, view], learnt[place][list(spec.learnt_gaps)] = 1, True
    readers = torch.eye(len(job.views))
    readers = readers if reads is None else torch.cat([readers, reads.cpu()[:, None]], dim=1)
    able, read, given = (
        ((1 - present) @ readers == 0).double(),
        owners @ readers > 0,
        present @ owners.T,
    )
    own = rows.gaps.cpu() & (given > 0)

    width = sum(features[0].numel() for features in rows.features)
    affordable = min(MOST_ROWS, MOST_FEATURE_CELLS // width, MOST_CELLS // chances[0].numel())
    picks = torch.arange(max(min(ROWS_PER_GAP * len(owners), affordable), FEWEST_ROWS)) % len(own)
    hit = _random_gaps(len(picks), unmeasured, job.settings.seed) & ~own[picks]
    features = [values[picks] for values in rows.features]
    for view, (stem, place) in places.items():
        encoder, inputs = (deep or {}).get(view, (nn.Identity(), rows.features[view]))
        blanked = stem.with_gaps(inputs[picks].cpu(), hit[:, place])
        features[view] = encoder(blanked).to(features[view])
    prior = log_prior(job.sample.labels, job.classes).double()
    evidence = ask(features, picks.to(rows.labels.device)).scores.cpu() - prior

    def shrunk(kept: Tensor) -> Tensor:
        return (prior + kept.unsqueeze(2) * evidence).log_softmax(2)

    targets = chances[picks] * able[picks, :, None]
    keeping, keep_power = _fit_costs(hit, read, lambda kept: -(targets * shrunk(kept)).sum())

    impurity, guess = 1 - chances.square().sum(2), 1 - prior.softmax(0).square().sum()
    mean = (impurity * able).sum(0) / able.sum(0).clamp(min=1)
    answers = shrunk(_share(hit.double() @ keeping, keep_power)).exp()
    real = (own & learnt).any(1)
    lost = torch.cat([(answers - chances[picks]).square().sum(2), (impurity - mean)[real]])
    lost /= (guess - mean).clamp(min=LEAST_INFORMATION * guess)
    weights, rates = torch.cat([able[picks], able[real]]), own.sum(0) / given.sum(0).clamp(min=1)
    losing, lose_power = _fit_costs(
        torch.cat([hit, (own & learnt)[real]]),
        read & (rates < USUAL)[:, None],
        lambda known: ((1 - known - lost).square() * weights).sum(),
    )
    # A view has also lost what it told only together with others.
    losing = losing.amax(1, keepdim=True) * owners
    rarity = ((1 - rates / RARE).relu() * (unmeasured | learnt))[:, None] * owners
    costs = [keeping, losing, LARGEST_LOAD * rarity, losing * rarity]
    spread = 1 / centre_and_gain(clean.distance, rows.present)[1].cpu()
    gaps = Gaps(costs, [keep_power, lose_power, 1.0, lose_power], spread, learnt[:, None] * owners)
    return gaps, gaps(own.float()).kept.to(clean.scores)


def held_out_with(gaps: Gaps | None, fuse: Callable[..., Fused], rows: Rows) -> HeldOut:
    """As `HeldOut.of`, once each learnt gap has the shift of the logits with the least NLL.

    An expert's fit smooths a weak effect away with the noise. The shift gives the rows with that
    gap their classes' frequencies again. These rows then calibrate too, so the ridge on K shifts is
    K², and many of them cannot fit the labels.
    """
    held_out = HeldOut.of(fuse, rows, gaps)
    if gaps is None or not len(gaps.learnt):
        return held_out
    gaps.classes = held_out.answer(held_out.present).probabilities.shape[1]

    def place(point: Tensor) -> None:
        gaps.shifts = (gaps.owners[:, :, None] * point.float().view(-1, 1, gaps.classes)).flatten(1)

    @torch.enable_grad()
    def objective(values: Array) -> tuple[float, Array]:
        place(point := torch.tensor(values, requires_grad=True))
        chances = HeldOut.of(fuse, rows, gaps).answer(held_out.present).probabilities
        truth = chances.gather(1, held_out.labels[:, None]).double() + 1e-6
        loss = (len(gaps.learnt) * point).square().sum() - truth.log().sum()
        return loss.item(), torch.autograd.grad(loss, point)[0].numpy()

    start, options = np.zeros(len(gaps.learnt) * gaps.classes), {"maxiter": STEPS, "ftol": 1e-5}
    place(torch.tensor(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x))
    return HeldOut.of(fuse, rows, gaps)


def _random_gaps(rows: int, allowed: Tensor, seed: int) -> Tensor:
    """Each row has its own rate, which is log-uniform from about one gap to half of the cells."""
    generator = torch.Generator().manual_seed(seed)
    rates = 0.5 * (2 / allowed.sum().clamp(min=2)) ** torch.rand(rows, 1, generator=generator)
    return (torch.rand(rows, len(allowed), generator=generator) < rates) & allowed


def _share(loads: Tensor, powers: Tensor | float) -> Tensor:
    return loads.pow(powers).clamp(max=LARGEST_LOAD).neg().exp()


@torch.enable_grad()
def _fit_costs(
    gaps: Tensor, free: Tensor, loss: Callable[[Tensor], Tensor]
) -> tuple[Tensor, float]:
    """The costs, gaps × experts and 0 unless `free`, and the power, with the least `loss`."""
    marks, mask = csr_array(gaps.numpy()).astype(float), (free & gaps.any(0)[:, None]).numpy()
    costs = np.zeros(mask.shape)

    def objective(point: Array) -> tuple[float, Array]:
        costs[mask] = point[1:]
        loads = torch.tensor(marks @ costs + 1e-6, requires_grad=True)
        power = torch.tensor(point[0], requires_grad=True)
        value = loss(loads.pow(power).neg().exp())
        by_load, by_power = torch.autograd.grad(value, [loads, power])
        slope = np.r_[by_power.item(), (marks.T @ by_load.numpy())[mask] + PENALTY]
        return value.item() + PENALTY * point[1:].sum(), slope

    start = np.r_[1.0, (mask / mask.sum(0).clip(1))[mask]]
    bounds = [(1, LARGEST_POWER)] + [(0, LARGEST_LOAD)] * (len(start) - 1)
    options = {"maxiter": STEPS, "ftol": 1e-6}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    costs[mask] = best[1:]
    return torch.tensor(costs), float(best[0])
