"""What was not measured is not evidence, and a date is a feature."""

import numpy as np
import pytest

from tests.support.cuda import nodes_on_cpu
from tests.support.gaps import CASES, ROWS, answers, case, emptiness_error
from viewfuse.artifact.store import GRAPH
from viewfuse.data.apply.datasets import align

LOAD, SHOP, INCOME, IDLE, PRODUCT, DAY = range(6)


def loans(changes):
    """The load decides the class. The income is often empty, and every product is new."""
    random = np.random.default_rng(0)
    labels = random.choice(3, ROWS, p=(0.5, 0.3, 0.2))
    load = np.array(["light", "medium", "heavy"])[labels]
    income = np.where(random.random(ROWS) < 0.15, np.nan, random.normal(size=ROWS))
    columns = [load, random.choice([*"ab"], ROWS), income, random.normal(size=ROWS)]
    days = np.datetime64("2021-03-01") + random.integers(120, size=ROWS)
    columns += [random.choice(10**9, ROWS).astype(str), days]
    return case(labels, columns, {p: days + 126 if p == DAY else v for p, v in changes.items()})


@pytest.fixture(scope="module")
def model(fit):
    return fit(loans({})[0])


@pytest.fixture(scope="module")
def ask(model):
    predictor = model.predictor(threads=1)
    return lambda changes: answers(predictor, loans(changes)[2])


@pytest.mark.parametrize("cell", ["L", ""])
def test_a_gap_in_the_deciding_column_is_doubtful_flagged_and_referred(ask, cell):
    found = ask({LOAD: cell})
    assert found.refer.all()
    assert found.ood.mean() > 0.95
    assert found.view_ood.mean() > 0.95
    np.testing.assert_allclose(found.probabilities.mean(0), (0.5, 0.3, 0.2), atol=0.08)


@pytest.mark.parametrize("changes", [{SHOP: "z"}, {IDLE: np.nan}, {DAY: "later"}, {}])
def test_idle_gaps_new_ids_and_later_dates_keep_the_answer(ask, changes):
    found = ask(changes)
    assert (found.label == loans({})[1].labels).mean() > 0.98
    assert found.refer.mean() < (0.2 if changes else 0.1)


def test_any_gap_raises_the_distance(ask):
    assert ask({SHOP: "z"}).view_ood_score.mean() > ask({}).view_ood_score.mean()


def test_the_graph_answers_a_row_alone_as_torch_does_among_others(model):
    predictor = model.predictor(threads=1)
    shops = np.resize(["a", "", "z"], ROWS)
    batch = align(loans({SHOP: shops, DAY: "later"})[2].take(slice(12)), predictor.decoder).batch
    batch.inputs[0][::4, [LOAD, DAY]] = np.nan
    alone = [predictor.run(batch.take(slice(row, row + 1))) for row in range(12)]
    for name, margin in (("probabilities", 1e-4), ("view_ood_score", 1e-2)):
        found = np.concatenate([outputs[name] for outputs in alone])
        np.testing.assert_allclose(found, model.module.run(batch)[name], atol=margin)
    assert not nodes_on_cpu(model.files[GRAPH])


def test_emptiness_is_learnt(fit):
    if fit.recipe == "paper":
        pytest.skip("it calibrates on a tenth of the rows, too few for four points")
    error = emptiness_error(lambda rows: fit(rows).predictor(threads=1), 0, (0.55, 0.35))
    assert abs(error) < 0.04


def test_two_copies_of_a_deciding_number_do_not_vouch_for_the_middle_class(fit):
    training, _, emptied = CASES["… with its copy"](0)
    found = answers(fit(training).predictor(threads=1), emptied)
    assert found.refer.all()
    if fit.recipe != "paper":  # Its costs rest on the 60 rows that it sets aside.
        assert found.probabilities.max(axis=1).mean() < 0.45
