"""The costs of gaps in awkward tables, and through updates and streaming."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.gaps import CASES, ROWS, answers, case, trained_on
from viewfuse_training.fusion.gates import Gates, Opinions
from viewfuse_training.pipeline import train, update


@pytest.mark.parametrize(
    "name",
    [
        "… whose median is the boundary",
        "… 0.5% empty in training",
        "… 10% empty in training",
        "… among 300",
        "… that tells only with another view",
    ],
)
def test_rows_without_their_deciding_number_are_referred(name):
    training, whole, emptied = CASES[name](0)
    model = trained_on(training, "mgp")
    found = answers(model, emptied)
    assert ((found.label != emptied.labels) & ~found.refer).mean() < 0.01
    assert found.probabilities.max(axis=1).mean() < 0.65
    assert answers(model, whole).ood.mean() < 0.1


def test_a_sound_view_answers_for_one_that_has_lost_its_deciding_number():
    training, _, emptied = CASES["deciding number emptied, beside a sound view"](0)
    found = answers(trained_on(training, "mgp"), emptied)
    assert (found.label == emptied.labels).mean() > 0.98
    assert found.view_ood[:, 0].all()
    assert found.refer.mean() < 0.2


@pytest.mark.parametrize(
    ("method", "fields"),
    [
        ("mgp", {"sample_rows": 200}),
        ("etp", {"sample_rows": 200}),
        ("mgp", {"encoders": {"views": {"table": "mlp"}, "epochs": 5}}),
    ],
)
def test_streamed_and_encoded_rows_have_costs_too(method, fields):
    training, _, emptied = CASES["… of three ordered classes"](0)
    assert answers(trained_on(training, method, **fields), emptied).refer.all()


def test_an_update_keeps_the_gaps_of_its_stored_rows(tmp_path):
    training, whole, emptied = CASES["… 10% empty in training"](0)
    complete = whole.take(~np.isnan(whole.views["table"].values[:, 0])).take(slice(30))
    model = update(train(training).save(tmp_path / "model"), complete).predictor()
    assert answers(model, emptied).refer.all()


def test_categories_that_each_group_has_to_itself_are_ordinary_when_new():
    random = np.random.default_rng(0)
    labels, groups = random.choice(2, ROWS), np.arange(ROWS) // 6
    columns = [labels + random.normal(0, 0.15, ROWS), groups.astype(str)]
    training, new, _ = case(labels, columns, {})
    found = answers(trained_on(replace(training, groups=groups[: len(training)]), "mgp"), new)
    assert (found.label == new.labels).mean() > 0.98
    assert found.ood.mean() < 0.1


def test_a_lone_expert_keeps_its_share_and_one_with_nothing_is_as_if_missing():
    scores = torch.randn(50, 2, 3, generator=torch.Generator().manual_seed(0))
    opinions, both = Opinions(scores, torch.zeros(50, 2), torch.ones(50, 2)), torch.ones(50, 2)
    gates, first = Gates(opinions, both, torch.arange(50) % 3), both * torch.tensor([1.0, 0])
    alone = gates(opinions, first).exponents
    torch.testing.assert_close(gates(opinions, first, 0.3 * both).exponents, 0.3 * alone)
    torch.testing.assert_close(gates(opinions, both, first).exponents, alone)
