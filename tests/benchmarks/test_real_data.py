"""The protocols and references of the benchmark on real data."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.real_data import error_bars, rare_class, tables
from tests.support.schema import categories
from viewfuse.data.dataset import Dataset, ViewData


@pytest.mark.parametrize("views", [1, 2])
def test_the_generated_chances_are_those_that_many_rows_reveal(views):
    rows, chance = error_bars.generate((20_000, 20_000), views, np.random.default_rng(0))
    features = np.hstack([view.values for view in rows.views.values()])
    for region in np.split(np.arange(len(rows)), 2):
        fitted = LogisticRegression(C=1e4).fit(features[region], rows.labels[region])
        assert np.abs(fitted.predict_proba(features[region])[:, 1] - chance[region]).mean() < 0.01


def test_thinning_leaves_the_rare_share_in_training_and_every_other_row_for_the_test():
    rare = np.arange(4000) % 4 == 0
    training, test = rare_class.split(rare, seed=0)
    assert rare[training].mean() == pytest.approx(0.08, abs=0.001)
    assert sorted([*training, *test]) == list(range(4000))


def test_the_logistic_reference_covers_each_class():
    random = np.random.default_rng(0)
    rare = random.random(40_000) < 0.08
    values = np.stack([random.normal(1.5 * rare), random.integers(2, size=len(rare))], axis=1)
    view = ViewData(values, columns=categories({1: ("a", "b")}))
    rows = Dataset({"only": view}, np.array(rare_class.CLASSES)[rare.astype(int)])
    found = rare_class.logistic_sets(rows.take(slice(20_000)), rows.take(slice(20_000, None)))
    sets, with_likeliest = found.values()
    rare = rare[20_000:]
    assert (sets[~rare, 0].mean(), sets[rare, 1].mean()) == pytest.approx((0.95, 0.95), abs=0.02)
    assert (with_likeliest >= sets).all()
    assert with_likeliest[~rare, 0].mean() > sets[~rare, 0].mean()


def test_a_table_pools_the_runs_of_each_row():
    runs = [{"case": {"MGP": {"Rate %": rate, "Largest gap": rate}}} for rate in (0.1, 0.3)]
    text = tables.sections([*runs, {"case": {"Peer": {"Rate %": 0.5}}}])["case"]
    assert text.splitlines()[2:] == ["| MGP | 20.0 ± 14.1 | 3.0e-01 |", "| Peer | 50.0 | – |"]
