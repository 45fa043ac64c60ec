import numpy as np
import pytest

from tests.support.schema import categories
from viewfuse.batch import Batch
from viewfuse.schema.views.image import ImageView
from viewfuse.schema.views.text import TextView
from viewfuse.schema.views.vector import VectorView
from viewfuse_evaluation.damage.faults import FAULTS, UNIT_FACTORS
from viewfuse_evaluation.protocols import Protocols

ROWS = 300
VIEWS = (
    VectorView(name="left", width=3),
    VectorView(name="right", width=3),
    VectorView(name="form", width=3, columns=categories({1: ("a", "b", "c")})),
    ImageView(name="photo", width=4, image_shape=(2, 2, 1)),
    TextView(name="note", width=3),
)


def mixed_rows():
    """No present value is 0, and a fifth of the views are missing."""
    random = np.random.default_rng(0)
    present = random.random((ROWS, len(VIEWS))) < 0.8
    inputs = [random.uniform(1, 250, (ROWS, *spec.shape)).astype(spec.dtype) for spec in VIEWS]
    inputs[2][:, 1] = random.integers(1, 3, ROWS)
    for values, has in zip(inputs, present.T, strict=True):
        values[~has] = 0
    return Batch(tuple(inputs), present)


CLEAN = mixed_rows()


def broken_by(name):
    return FAULTS[name](VIEWS, CLEAN, np.random.default_rng(1))


def before_and_after(name, view):
    batch, broken = broken_by(name)
    return CLEAN.inputs[view][broken[:, view]], batch.inputs[view][broken[:, view]]


@pytest.mark.parametrize(
    ("name", "views", "count"),
    [
        ("stuck_at_zero", [0, 1, 2, 3], 1),
        ("frozen", [0, 1, 2, 3, 4], 1),
        ("wrong_unit", [0, 1, 2], 1),
        ("dead_feature", [0, 1, 2], 1),
        ("swapped_views", [0, 1], 2),
    ],
)
def test_a_fault_breaks_every_row_that_can_have_it_and_leaves_valid_input(name, views, count):
    batch, broken = broken_by(name)
    able = CLEAN.present[:, views].sum(axis=1) >= count
    assert np.flatnonzero(broken.any(axis=0)).tolist() == views
    assert np.array_equal(broken.sum(axis=1), count * able)
    assert not broken[~CLEAN.present].any()
    assert set(batch.inputs[2][batch.present[:, 2], 1]) == {1, 2}
    for view, untouched in enumerate(mixed_rows().inputs):
        assert batch.inputs[view].dtype == VIEWS[view].dtype
        assert np.array_equal(CLEAN.inputs[view], untouched)
        assert np.array_equal(batch.inputs[view][~broken[:, view]], untouched[~broken[:, view]])


def test_a_stuck_view_is_all_zeros():
    assert not before_and_after("stuck_at_zero", 0)[1].any()
    assert not before_and_after("stuck_at_zero", 3)[1].any()


def test_a_frozen_view_shows_a_real_reading():
    real = {tuple(row) for row in CLEAN.inputs[0][CLEAN.present[:, 0]]}
    assert {tuple(row) for row in before_and_after("frozen", 0)[1]} <= real


def test_a_wrong_unit_is_one_factor_for_the_whole_view():
    before, after = before_and_after("wrong_unit", 0)
    factors = (after / before).round(6)
    assert (factors == factors[:, :1]).all()
    assert set(factors.ravel()) == set(UNIT_FACTORS)


def test_one_feature_dies():
    before, after = before_and_after("dead_feature", 0)
    assert np.array_equal(before != after, after == 0)
    assert ((after == 0).sum(axis=1) == 1).all()
    assert (after == 0).any(axis=0).all()


def test_swapped_views_trade_their_values():
    left, right = (before_and_after("swapped_views", view) for view in (0, 1))
    assert np.array_equal(left, right[::-1])


def test_either_of_its_own_flags_names_a_view_and_a_fault_that_no_row_can_have_is_left_out():
    views = [VectorView(name="a", width=1), VectorView(name="b", width=2)]
    batch = Batch((np.ones((200, 1)), np.ones((200, 2))), np.ones((200, 2), dtype=bool))

    def model(batch):
        """Flags zeros in `a` as strange and zeros in `b` as a conflict, and errs on the latter."""
        zero = np.stack([(values == 0).all(axis=1) for values in batch.inputs], axis=1)
        return {
            "probabilities": np.eye(2)[zero[:, 1].astype(int)],
            "view_ood": zero & [True, False],
            "view_conflict": zero & [False, True],
            "ood": zero[:, 0],
        }

    found = Protocols(model, views, batch, np.zeros(200, dtype=int)).faults()
    assert list(found) == ["stuck_at_zero", "wrong_unit", "dead_feature"]
    stuck = found["stuck_at_zero"]
    assert (stuck.rows, stuck.named, stuck.healthy_named) == (200, 1, 0)
    assert 0.4 < stuck.ood_rate == stuck.accuracy < 0.6
    assert (stuck.undamaged_accuracy, found["wrong_unit"].named) == (1, 0)
