"""Fit the gates to held-out opinions on clean and damaged rows."""

from collections.abc import Mapping, Sequence

import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from viewfuse.batch import Array
from viewfuse.errors import TrainingError
from viewfuse_training.fusion.damage import Ask, Trial, make_trials
from viewfuse_training.fusion.gates import Gates, Opinions
from viewfuse_training.job import Rows

FIRST_EFFORT, UPDATE_EFFORT = (150_000, 50), (30_000, 5)
"""The rows × experts × classes in each trial, and the steps. An update starts from its parent."""
VIEW_LOSS_WEIGHT = 0.2
"""Of each view's own NLL, which keeps its answer calibrated, as `disagreement` needs."""
SHARED_RIDGE, VIEW_RIDGE = 0.25, 3.0
"""In rows' worth of NLL. A view's own offsets are many, and overfit sooner than the shared ones."""
LARGEST_OFFSET = 6.0
DOUBTED_ROWS = 0.2
"""The NLL counts this much of one more row as wrong, or rows that are all right would drive the
temperature to zero."""


def fit_gates(
    rows: Rows,
    folds: Tensor,
    clean: Opinions,
    ask: Ask,
    seed: int,
    reads: Tensor | None = None,
    start: Mapping[str, Tensor] | None = None,
    kept: Tensor | None = None,
) -> Gates:
    """`clean` holds the held-out opinions on `rows`. `start` is a parent's `Gates.offsets`."""
    gates = Gates(clean, rows.present, rows.labels, reads).to(rows.labels.device)
    if start is not None:
        gates.offsets.load_state_dict(start)
    cells, steps = FIRST_EFFORT if start is None else UPDATE_EFFORT
    kept = torch.ones_like(clean.informed) if kept is None else kept
    minimise_nll(gates, make_trials(rows, folds, clean, kept, ask, seed, cells), steps)
    return gates


@torch.enable_grad()
def minimise_nll(gates: Gates, trials: Sequence[Trial], steps: int) -> None:
    """Minimise the weighted NLL of the fused answer and of each view alone, then freeze."""
    # In float32 the search would amplify rounding, and a cluster would not repeat one process.
    parts = zip(*((*trial.opinions, trial.present, trial.kept) for trial in trials), strict=True)
    *fields, present, kept = (torch.cat(part).double() for part in parts)
    labels = torch.cat([trial.labels for trial in trials])
    view_labels = torch.cat([trial.view_labels for trial in trials]).unsqueeze(2)
    weights = torch.cat([torch.full(t.labels.shape, t.weight / len(t.labels)) for t in trials])
    weights = (weights / weights.sum()).to(present)
    rows, whole = len(trials[0].labels), bool((kept == 1).all())
    parameters = list(gates.double().requires_grad_(True).parameters())

    def objective(point: Array) -> tuple[float, Array]:
        vector_to_parameters(torch.tensor(point).to(weights), parameters)
        found = gates(Opinions(*fields), present, None if whole else kept)
        view_logits = found.evidence + found.near.unsqueeze(2) * gates.log_prior
        alone = view_logits.log_softmax(2).gather(2, view_labels)[:, :, 0] * present
        losses = smoothed_nll(found.logits, labels, rows) - VIEW_LOSS_WEIGHT * alone.mean(1)
        ridge = sum(
            p.square().sum() * (VIEW_RIDGE if p.dim() else SHARED_RIDGE) for p in parameters
        )
        loss = weights @ losses + ridge / rows
        if not loss.isfinite():
            raise TrainingError("the loss of the fusion weights is not finite")
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return loss.item(), parameters_to_vector(gradients).cpu().numpy()

    start = parameters_to_vector(parameters).detach().cpu().numpy()
    options = {"maxiter": steps, "maxcor": 30, "ftol": 1e-9, "gtol": 1e-6}
    bounds = [(-LARGEST_OFFSET, LARGEST_OFFSET)] * len(start)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    vector_to_parameters(torch.tensor(best.x).to(weights), parameters)
    gates.float().requires_grad_(False)


def smoothed_nll(logits: Tensor, labels: Tensor, rows: int) -> Tensor:
    """Each row's NLL, with `DOUBTED_ROWS` spread over a sample of `rows`."""
    return functional.cross_entropy(
        logits, labels, reduction="none", label_smoothing=DOUBTED_ROWS / (rows + 1)
    )
