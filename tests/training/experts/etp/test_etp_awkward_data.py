"""The default ETP on awkward data, judged on rows that it never saw."""

import numpy as np
import pytest
import torch
from scipy import special

from tests.support.synthetic import dataset_of
from viewfuse.data.source import Source
from viewfuse_training.experts.etp.fit import fit_etp
from viewfuse_training.experts.etp.settings import ETPSettings
from viewfuse_training.prepare.job import prepare
from viewfuse_training.settings import Settings

pytestmark = pytest.mark.slow

NEW_ROWS = 500


class Trial:
    """Fit on all rows but the last `NEW_ROWS`, and answer those."""

    def __init__(self, views, labels, **etp):
        def dataset(rows):
            return dataset_of({f"v{i}": view[rows] for i, view in enumerate(views)}, labels[rows])

        settings = Settings(method="etp", etp=ETPSettings(draws=8, **etp))
        prepared = prepare(Source.of(dataset(slice(-NEW_ROWS))), settings, device="cpu")
        self.model = fit_etp(prepared.job).model
        self.rows = prepared.preprocessor.rows(dataset(slice(-NEW_ROWS, None)))[0]
        self.fused = self.model(self.rows.features, self.rows.present)
        self.confidence, answers = self.fused.probabilities.max(1)
        self.right = answers == self.rows.labels
        self.accuracy = float(self.right.float().mean())

    def assert_not_overconfident(self, margin=0.06):
        assert self.confidence.mean() < self.accuracy + margin
        assert (~self.right & (self.confidence > 0.95)).float().mean() < 0.015


def gaussian(rows, shares, widths, separations):
    """Views, labels, and the accuracy of the Bayes rule on the new rows."""
    random, shares = np.random.default_rng(0), np.asarray(shares) / np.sum(shares)
    labels = random.choice(len(shares), rows + NEW_ROWS, p=shares)
    labels[: len(shares)] = np.arange(len(shares))
    views, scores = [], np.log(shares)
    for width, separation in zip(widths, separations, strict=True):
        centres = random.normal(size=(len(shares), width)) * separation / np.sqrt(width)
        views.append(centres[labels] + random.normal(size=(len(labels), width)))
        scores = scores + views[-1] @ centres.T - (centres**2).sum(1) / 2
    return views, labels, (scores.argmax(1) == labels)[-NEW_ROWS:].mean()


def test_twelve_weak_views_add_up():
    views, labels, best = gaussian(300, [1] * 4, [4, 8, 12] * 4, [0.9] * 12)
    trial = Trial(views, labels, hidden=64)
    assert trial.accuracy > best - 0.08
    trial.assert_not_overconfident()


def test_a_hundred_classes_with_a_dozen_rows():
    views, labels, best = gaussian(1200, [1] * 100, [16, 16], [4, 4])
    trial = Trial(views, labels, hidden=64, epochs=8)
    assert trial.accuracy > best - 0.1
    trial.assert_not_overconfident()


def test_sparse_counts():
    random, labels = np.random.default_rng(0), np.arange(300 + NEW_ROWS) % 4
    topics = special.softmax(
        1.5 * random.normal(size=1000) + 0.7 * random.normal(size=(4, 1000)), 1
    )
    counts = random.poisson(topics[labels] * random.lognormal(3.3, 0.7, (len(labels), 1)))
    trial = Trial([counts], labels, hidden=32)
    assert trial.accuracy > 0.78
    trial.assert_not_overconfident()


@pytest.fixture(scope="module")
def uneven():
    views, labels, best = gaussian(500, [80, 12, 5, 3], [10, 10, 30], [2, 2, 0])
    return Trial(views, labels), best


def test_rare_classes_are_found_beside_a_view_of_noise(uneven):
    trial, best = uneven
    assert trial.accuracy > best - 0.03
    assert trial.right[trial.rows.labels > 0].float().mean() > 0.7
    assert trial.fused.view_weights[:, 2].mean() < 0.15
    trial.assert_not_overconfident()


def test_a_view_of_noise_alone_gives_the_shares_of_the_classes(uneven):
    trial, _ = uneven
    alone = trial.model(trial.rows.features, trial.rows.present * torch.tensor([0, 0, 1]))
    assert (alone.probabilities[:, 0] - 0.8).abs().mean() < 0.07


def test_far_rows_get_no_confident_answer(uneven):
    trial, _ = uneven
    noise = torch.Generator().manual_seed(0)
    far = [x + 3 * torch.randn(x.shape, generator=noise) for x in trial.rows.features]
    assert trial.model(far, trial.rows.present).probabilities.max() < 0.5


def test_rows_that_lack_views():
    views, labels, _ = gaussian(300, [1] * 3, [6, 6, 6], [2.5] * 3)
    luck = np.random.default_rng(1).random((len(labels), 3))
    for view, lacks in zip(views, ((luck < 0.6) & (luck < luck.max(1)[:, None])).T, strict=True):
        view[lacks] = np.nan
    trial = Trial(views, labels)
    assert trial.accuracy > 0.85
    trial.assert_not_overconfident()


@pytest.mark.parametrize(("rows", "separation"), [(18, 2), (100, 0)], ids=["tiny", "all noise"])
def test_little_to_learn_gives_little_confidence(rows, separation):
    views, labels, _ = gaussian(rows, [1] * 3, [8, 100], [separation, 0])
    Trial(views, labels).assert_not_overconfident(margin=0.15)
