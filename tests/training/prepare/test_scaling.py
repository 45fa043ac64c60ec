"""Units, constant columns and sparse views, before any method sees them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.preprocessing import MinMaxScaler

from tests.support.preparing import prepared_with_messages
from tests.support.synthetic import arrays, blobs, dataset_of
from viewfuse.schema.columns.category import Category
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.prepare import sparse
from viewfuse_training.prepare.scaler import Scaler, vector_stem
from viewfuse_training.prepare.unseen import unseen_rows

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(8 / np.arange(5, 805), (120, 800)).astype(float)


def prepared(values, groups=None):
    data = dataset_of({"a": values}, np.arange(len(values)) % 2)
    return prepared_with_messages(replace(data, groups=groups))


def scaled(training, values):
    return vector_stem(prepared(training)[0].job.views[0])(torch.tensor(values))


def test_dense_features_span_their_training_range():
    training, new = RANDOM.normal(size=(2, 50, 4)) * [1, 1e-6, 1e6, 1] + [0, 0, 0, 1e6]
    expected = MinMaxScaler().fit(training).transform(new)
    np.testing.assert_allclose(scaled(training, new), expected, atol=1e-6)


@pytest.mark.parametrize("seen", [0.0, 7.0, np.nan])
def test_a_constant_or_empty_column_has_no_effect_and_is_named(seen):
    training = np.c_[RANDOM.normal(size=(50, 2)), np.full(50, seen)]
    assert not scaled(training, RANDOM.normal(size=(9, 3)) * 1e9)[:, 2].any()
    assert "1 of its 3 features empty or constant in training" in prepared(training)[1]


def test_a_spec_of_format_1_keeps_the_scale_of_a_constant_column():
    spec = VectorView(name="a", width=2, low=(0, 5), high=(0, 5))
    assert Scaler(spec)(torch.tensor([[3.0, 15.0]])).tolist() == [[3, 2]]


def test_views_scaled_together_are_scaled_as_alone():
    columns = {0: Category(values=("x", "y", "z"))}
    specs = [
        VectorView(name="a", width=2, low=(0, -9), high=(2, 4), columns=columns),
        VectorView(name="b", width=2, low=(1, 3), high=(1e4, 3), bulk={0: (1, 5)}, unused=(1,)),
    ]
    raw = torch.tensor([[1, 4, 1e4, 8], [2, -9, 1, 3]], dtype=torch.float64)
    expected = torch.tensor([[1.0, 0, 1, 0, 1, 0], [0, 0, 0, 1, 0, 0]])
    torch.testing.assert_close(Scaler(*specs)(raw), expected)
    alone = [Scaler(spec)(part) for spec, part in zip(specs, raw.split(2, dim=1), strict=True)]
    torch.testing.assert_close(torch.cat(alone, dim=1), expected)


@pytest.mark.parametrize("unit", [100, 1e-9])
def test_the_unit_of_counts_changes_nothing(unit):
    torch.testing.assert_close(
        scaled(COUNTS[:90] * unit, COUNTS * unit), scaled(COUNTS[:90], COUNTS)
    )


def test_a_column_in_another_unit_does_not_drown_the_counts():
    values = np.c_[RANDOM.uniform(1e5, 1e6, 120), COUNTS]
    assert scaled(values, values)[:, 0].square().mean() < 0.05


def test_a_very_wide_view_keeps_its_commonest_columns(monkeypatch):
    monkeypatch.setattr(sparse, "MOST_CELLS", 120 * 200)
    monkeypatch.setattr(sparse, "ALWAYS_USED", 1)
    result, messages = prepared(COUNTS)
    scale = result.job.views[0].sparse
    assert scale.columns == tuple(np.flatnonzero((COUNTS > 0).sum(0) >= scale.fewest_rows))
    assert 150 < len(scale.columns) < 250
    assert f"set in fewer than {scale.fewest_rows} rows" in messages


def test_a_held_out_text_loses_the_words_that_only_its_group_has():
    groups = np.arange(120) // 4
    job = prepared(COUNTS, groups.astype(str))[0].job
    known_to_others = np.stack([COUNTS[groups != group].any(0) for group in groups])
    expected = vector_stem(job.views[0])(torch.tensor(COUNTS * known_to_others))
    assert not torch.allclose(expected, job.sample.features[0], atol=0.01)
    torch.testing.assert_close(unseen_rows(job.sample, job.views).features[0], expected)


def test_a_held_out_row_is_as_far_outside_the_range_as_a_new_one():
    values, groups = RANDOM.normal(size=(40, 5)), np.arange(40) // 4
    values[:, 4] = groups == 3
    job = prepared(values, groups.astype(str))[0].job
    features, found = job.sample.features[0], unseen_rows(job.sample, job.views).features[0]
    for group in range(10):
        own = groups == group
        new = scaled(values[~own], values[own])
        outside, median = new != new.clamp(0, 1), np.quantile(values, [0.5], 0, method="lower")
        expected = new - scaled(values[~own], median) + features.median(0).values
        torch.testing.assert_close(found[own][outside], expected[outside])
        assert torch.equal(found[own, :4][~outside[:, :4]], features[own, :4][~outside[:, :4]])
    assert not found[:, 4].any()


def test_repairs_are_counted_in_streamed_rows_too():
    views = arrays(blobs(2000))
    views["image"][[3, 1500, 1999], 2] = np.nan
    messages = prepared_with_messages(dataset_of(views, blobs(2000).labels), sample_rows=16)[1]
    assert "3 empty cells in view 'image'" in messages
