"""Fitting an ETP, on ordinary and on awkward data."""

import copy

import numpy as np
import pytest
import torch

from tests.support.synthetic import arrays, blobs, dataset_of
from viewfuse import Predictor
from viewfuse.data.source import Source
from viewfuse.errors import TrainingError
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.experts.etp import optimise
from viewfuse_training.experts.etp.fit import build_networks, fit_etp
from viewfuse_training.experts.etp.settings import ETPSettings
from viewfuse_training.prepare.job import prepare
from viewfuse_training.settings import Settings

SMALL = {"hidden": 24, "epochs": 12, "draws": 8, "learning_rate": 0.02}


def job_of(data, etp=None, device="cpu", **fields):
    settings = Settings(method="etp", etp=ETPSettings(**SMALL | (etp or {})), **fields)
    return prepare(Source.of(data), settings, device=device).job


def answers(job):
    """The fitted model's answers on the job's own sample."""
    fused = fit_etp(job).model(job.sample.features, job.sample.present)
    assert all(field.isfinite().all() for field in fused)
    return fused


def accuracy(fused, labels):
    return (fused.probabilities.argmax(1) == labels).float().mean()


def test_the_artifact_splits_its_variance(etp_artifact):
    test = blobs(200, seed=1, spread=1.2)
    found = Predictor.load(etp_artifact, device="cpu").predict(arrays(test))
    p, parts = found.probabilities, found.variance_parts
    assert parts.sum(1) == pytest.approx((p * (1 - p)).sum(1), abs=1e-5)
    assert parts[:, :2].sum(1) == pytest.approx(found.uncertainty, abs=1e-6)
    assert (parts.mean(0) > 1e-5).all()


def test_a_seed_repeats_and_leaves_the_global_generator_alone():
    jobs = [job_of(blobs(40), {"epochs": 3}, seed=seed) for seed in (1, 1, 2)]
    state = torch.get_rng_state()
    first, again, other = (answers(job).probabilities for job in jobs)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_training_writes_the_memory_and_the_kl_term_widens_the_weights():
    def trained(kl_weight):
        job = job_of(blobs(120, spread=2), {"kl_weight": kl_weight, "epochs": 30})
        torch.manual_seed(0)
        networks, folds = build_networks(job)
        optimise.optimise(networks, folds, job)
        return networks

    weak, strong = trained(1e-6), trained(1.0)
    assert strong.hidden[0].log_std.mean() > weak.hidden[0].log_std.mean() + 0.5
    assert strong.memory.cells.mean() > 0.02
    cells = strong.memory.cells.clone()
    strong(strong.encode([torch.randn(4, e.width) for e in strong.encoders]), strong.noise(1))
    assert torch.equal(cells, strong.memory.cells)


def test_early_stopping_keeps_each_view_at_its_own_best(monkeypatch):
    curves = [3, 1, 2, 2, 2, 2, 2, 0], [3, 2, 1, 2, 2, 2, 2, 0], [1, 2, 2, 2, 2, 2, 2, 0]
    figures, states = zip(*curves, strict=True), []

    def held_out_nll(networks, *_):
        states.append(copy.deepcopy(networks.state_dict()))
        return next(figures)

    monkeypatch.setattr(optimise, "_held_out_nll", held_out_nll)
    job = job_of(blobs(40), {"epochs": 10}, encoders=EncoderSettings(views={"image": "mlp"}))
    networks, folds = build_networks(job)
    assert optimise.optimise(networks, folds, job)["kept_steps"] == [2, 3, 1]
    assert len(states) == 3 + optimise.PATIENCE
    for name, tensor in networks.state_dict().items():
        for view, best in enumerate([states[1], states[2], states[0]]):
            if name in ("mix", "bias", "memory.key", "memory.cells"):
                assert torch.equal(tensor[view], best[name][view]), name
            elif name.split(".")[1] == str(view):
                assert torch.equal(tensor, best[name]), name


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(TrainingError, match=r"loss became .* etp\.learning_rate"):
        fit_etp(job_of(blobs(40), {"learning_rate": 1e20}))


@pytest.mark.parametrize("encoders", [{}, {"image": "mlp"}], ids=["cross-fitted", "held-out"])
def test_placeholders_of_missing_views_change_nothing(encoders):
    job = job_of(blobs(90), encoders=EncoderSettings(views=encoders))
    for view in range(3):
        job.sample.present[view::3, view] = 0
    first = answers(job)
    for view in range(3):
        job.sample.features[view][view::3] = 40.0
    assert accuracy(first, job.sample.labels) > 0.9
    assert torch.allclose(first.probabilities, answers(job).probabilities, atol=1e-4)


@pytest.mark.parametrize("labels", [[0, 1], [0] * 10 + [1] * 10 + [2]], ids=["two", "single"])
def test_tiny_data_with_repeated_rows_and_a_constant_view(labels):
    views = {"point": np.eye(3)[labels], "constant": np.full((len(labels), 2), 7.0)}
    job = job_of(dataset_of(views, labels), {"epochs": 30})
    assert accuracy(answers(job), job.sample.labels) > (0.9 if len(labels) > 2 else 0.4)


def test_an_encoder_with_no_row_to_set_aside_is_refused():
    job = job_of(blobs(3), encoders=EncoderSettings(views={"image": "mlp"}))
    with pytest.raises(TrainingError, match="no class has two rows"):
        fit_etp(job)


def test_rows_outside_the_sample_are_learnt():
    # A chequerboard of nine squares cannot be learnt from the sample's 64 rows.
    points = np.random.default_rng(0).uniform(0, 3, (6000, 2))
    labels = points.astype(int).sum(1) % 2
    order = labels.argsort()
    data = dataset_of({"point": points[order]}, labels[order])
    job = job_of(data, {"epochs": 10, "hidden": 96, "learning_rate": 0.01}, sample_rows=64)
    assert job.rest
    fused = fit_etp(job).model([torch.tensor(points / 3).float()], torch.ones(6000, 1))
    assert accuracy(fused, torch.tensor(labels)) > 0.8


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no CUDA device")
def test_training_on_cuda_ends_in_a_model_on_the_cpu():
    job = job_of(blobs(), device="cuda", encoders=EncoderSettings(views={"image": "mlp"}))
    assert accuracy(answers(job), job.sample.labels) > 0.95
