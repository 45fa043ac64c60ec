"""The check on columns alone, with no model."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.schema import categories
from viewfuse.data.weights import copies
from viewfuse.drift.check import DriftCheck, drifted
from viewfuse.drift.readings import Readings
from viewfuse.drift.summary import Summary, summarise
from viewfuse.schema.columns.category import UNKNOWN
from viewfuse.schema.views.vector import VectorView

VIEW = VectorView(
    name="order",
    width=4,
    features=("price", "age", "items", "colour"),
    columns=categories({3: ("blue", "green", "red")}),
)
MODEL = SimpleNamespace(views=(VIEW,), classes=("a", "b"))


def draw(rows, seed):
    """The four columns, and the predicted class."""
    random = np.random.default_rng(seed)
    numbers = random.lognormal(4.4, 0.5, rows), random.normal(40, 10, rows), random.poisson(2, rows)
    return np.column_stack([*numbers, random.integers(3, size=rows), random.integers(2, size=rows)])


def check_of(values, groups=None):
    summary = summarise(Readings(MODEL.views, MODEL.classes).each, values, groups)
    return DriftCheck(MODEL, Summary.parse(summary.encode()))


CHECK = check_of(draw(4000, 0))
QUARTER = np.arange(1000) % 4 == 0


@pytest.mark.parametrize(
    ("column", "fault", "name", "words"),
    [
        (0, lambda v: 1.5 * v, "order.price", "rescaled by about 1.5: the median rose from 8"),
        (0, lambda v: 1000 * v, "order.price", "rescaled by about 980:"),
        (2, lambda v: v + QUARTER * 2, "order.items", "the share above"),
        (1, lambda v: v - 12, "order.age", "shifted: the median fell from"),
        (1, lambda v: 0 * v + 41, "order.age", "stuck at 41 in 100% of the values"),
        (2, lambda v: np.where(QUARTER, np.nan, v), "order.items", "more often empty: 25% of"),
        (3, lambda v: np.where(QUARTER, UNKNOWN, v), "order.colour", "new categories: 25% of"),
        (3, lambda v: np.where(QUARTER, 2, v), "order.colour", "'red' rose from 3"),
        (4, lambda v: np.where(QUARTER, 1, v), "predicted classes", "from 5"),
    ],
)
def test_the_column_that_changed_is_named_alone_with_its_change(column, fault, name, words):
    window = draw(1000, 1)
    window[:, column] = fault(window[:, column])
    [(found, entry)] = drifted(CHECK.judge(window, plots=True))
    assert (found, words in entry["change"]) == (name, True), entry["change"]
    assert [sum(entry["plot"][own]) for own in ("training", "recent")] == pytest.approx(
        [1, 1], abs=1e-3
    )


def test_ordinary_windows_and_a_slight_change_raise_nothing():
    sizes = [0, 1, *[50, 200, 1000, 10_000] * 50]
    assert sum(CHECK.judge(draw(rows, seed + 1))["drifted"] for seed, rows in enumerate(sizes)) <= 4
    slight = draw(100_000, 1) + np.array([0, 0.7, 0, 0, 0])
    assert not CHECK.judge(slight)["drifted"]


def test_the_training_rows_do_not_drift_though_they_have_many_lone_categories():
    values = draw(1000, 0)
    values[:200, 3] = 3 + np.arange(200)
    assert not check_of(values).judge(values)["drifted"]


def test_with_groups_a_change_must_pass_that_between_them():
    groups, values = np.arange(4000) % 8, draw(4000, 0)
    values[:, 1] += 3 * (groups - 3.5)

    def named(check, shift):
        return [
            name for name, _ in drifted(check.judge(draw(1000, 1) + np.array([0, shift, 0, 0, 0])))
        ]

    assert named(check_of(values), 10) == ["order.age"]
    assert named(check_of(values, groups), 10) == []
    assert named(check_of(values, groups), 80) == ["order.age"]


def test_copies_follow_the_weights_within_their_bound():
    assert copies(np.array([2.0, 0, 6, 2]), 100).tolist() == [0, 2, 2, 2, 3]
    counts = np.bincount(copies(np.repeat([1.0, 100.0], [900, 91]), 1000))
    assert (counts[:900].sum(), counts.sum()) == (90, 1000)
