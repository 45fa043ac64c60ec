"""The training loop, with early stopping."""

import itertools
import math
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from viewfuse.errors import TrainingError
from viewfuse_training.experts.etp.batches import Batches, Minibatch, open_batches
from viewfuse_training.experts.etp.conditioning import Standardise
from viewfuse_training.experts.etp.members import Ensemble
from viewfuse_training.experts.etp.network import Networks, Noise
from viewfuse_training.job import Job, Rows

CHECKS = 10
PATIENCE = 4
WARM_UP = 0.05
CHUNK_ROWS = 256


class Checkpoint(NamedTuple):
    nll: float
    step: int
    state: list[Tensor]


def default_epochs(batches: int, classes: int, has_encoder: bool) -> int:
    """30, or 20 with a trained encoder. Large data gets down to 2, and small data enough steps."""
    epochs = min(20 if has_encoder else 30, max(2, 3000 // batches))
    least_steps = min(60 + 3 * classes, 600)
    return max(epochs, math.ceil(least_steps / batches))


def optimise(networks: Networks, members: Ensemble, job: Job) -> dict[str, Any]:
    """AdamW with a warm-up and cosine decay. Each view keeps its state of best held-out NLL."""
    with open_batches(job, members.learns) as batches:
        return _descend(networks, batches, members, job)


def _descend(networks: Networks, batches: Batches, members: Ensemble, job: Job) -> dict[str, Any]:
    has_encoder = not all(isinstance(encoder, Standardise) for encoder in networks.encoders)
    epochs = job.settings.etp.epochs or default_epochs(len(batches), job.classes, has_encoder)
    steps = epochs * len(batches)
    optimiser = _optimiser(networks)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _rate(step / steps, steps))
    held_out = job.sample.take(members.held_out)
    checks = {math.ceil(steps * check / CHECKS) for check in range(1, CHECKS + 1)}
    views = range(len(networks.encoders))
    best = [Checkpoint(math.inf, 0, []) for _ in views]
    stream = itertools.chain.from_iterable(itertools.repeat(batches, epochs))
    networks.train()
    for step, batch in enumerate(job.progress.track(stream, "Training ETP", steps), 1):
        loss = _loss(networks, batch, job.device) + networks.penalty(batches.rows)
        _require_finite(loss.item(), step)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step in checks:
            nlls = _held_out_nll(networks.eval(), held_out, members.judge, job.device)
            _require_finite(sum(nlls), step)
            networks.train()
            for view in views:
                if nlls[view] <= best[view].nll:
                    state = [tensor.clone() for tensor in networks.state_of(view)]
                    best[view] = Checkpoint(nlls[view], step, state)
            if step - max(kept.step for kept in best) >= PATIENCE * steps / CHECKS:
                break
    for view in views:
        for tensor, kept in zip(networks.state_of(view), best[view].state, strict=True):
            tensor.copy_(kept)
    networks.eval()
    return {"epochs": epochs, "steps": steps, "kept_steps": [kept.step for kept in best]}


def _optimiser(networks: Networks) -> torch.optim.Optimizer:
    rate, decay = networks.settings.learning_rate, networks.settings.weight_decay
    weights, spreads, others = [], [], []
    for name, parameter in networks.named_parameters():
        if name.endswith("log_std"):
            spreads.append(parameter)
        elif "weight" in name and parameter.ndim > 1:
            weights.append(parameter)
        else:
            others.append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": weights, "weight_decay": decay},
        # A log standard deviation has whole units to travel, and a weight only tenths.
        {"params": spreads, "lr": 10 * rate},
        {"params": others},
    ]
    return torch.optim.AdamW(groups, lr=rate, weight_decay=0, fused=True)


def _rate(done: float, steps: int) -> float:
    return min(1, (done + 1 / steps) / WARM_UP) * (1 + math.cos(math.pi * done)) / 2


def _loss(networks: Networks, batch: Minibatch, device: torch.device) -> Tensor:
    """The sum over views and members of the mean loss of the rows that each may learn from."""
    rows, encoded = batch.rows, []
    for encoder, features, has in zip(
        networks.encoders, rows.features, rows.present.T.bool(), strict=True
    ):
        if has.all():
            encoded.append(encoder(features.to(device)))
            continue
        # Placeholders for a missing view would spoil an encoder's batch statistics.
        filled = torch.zeros(len(has), cast(int, encoder.width), device=device)
        if has.any():
            filled[has] = encoder(features[has].to(device))
        encoded.append(filled)
    learns = (rows.present.T.unsqueeze(1) * batch.learns).to(device)
    losses = networks.loss(encoded, rows.labels.to(device), learns)
    return ((losses * learns).sum(2) / learns.sum(2).clamp(min=1)).sum()


@torch.no_grad()
def _held_out_nll(
    networks: Networks, rows: Rows, judge: Tensor, device: torch.device
) -> list[float]:
    """Each view's total NLL with mean weights, at its best temperature.

    Fusion fits a temperature later, so overconfidence alone is no reason to stop.
    """
    no_noise = Noise(*(torch.zeros_like(noise) for noise in networks.noise(1)))
    inverse_temperatures = torch.logspace(-1.5, 0.5, 21).view(-1, 1, 1, 1)
    total = torch.zeros(len(inverse_temperatures), len(rows.features))
    for index in torch.arange(len(judge)).split(CHUNK_ROWS):
        chunk, position = rows.take(index), torch.arange(len(index))
        log_alpha = networks(
            networks.encode([x.to(device) for x in chunk.features]), no_noise
        ).cpu()
        logits = (inverse_temperatures * log_alpha[:, judge[index], position]).log_softmax(3)
        total -= (logits[:, :, position, chunk.labels] * chunk.present.T).sum(2)
    return total.amin(0).tolist()


def _require_finite(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise TrainingError(
            f"the ETP's loss became {loss} at step {step:,}; try a lower etp.learning_rate"
        )
