"""Which rows are left out together."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from tests.support.preparing import prepared_with_messages
from tests.support.synthetic import arrays, blobs, dataset_of
from viewfuse.data import open_source
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.errors import DataError
from viewfuse_training.prepare.job import Known


def groups_of(data, **options):
    prepared, messages = prepared_with_messages(data, **options)
    return prepared.job.sample.groups, messages


def copied(data, times, change=lambda values, random: values):
    random = np.random.default_rng(1)
    views = {name: change(np.repeat(v, times, axis=0), random) for name, v in arrays(data).items()}
    return dataset_of(views, np.repeat(data.labels, times))


def jitter(values, random):
    return values + 0.03 * random.normal(size=values.shape)


def rounded_apart(values, random):
    return np.where(np.arange(len(values))[:, None] % 2, values.round(2), values)


def named(data, names):
    return replace(data, groups=np.asarray(names).astype(str))


def parent_of(data):
    prepared = prepared_with_messages(data)[0]
    return Known(prepared.preprocessor.decoder, prepared.preprocessor.classes, prepared.job.sample)


@pytest.mark.parametrize(("times", "change"), [(2, jitter), (30, jitter), (2, rounded_apart)])
def test_near_copies_are_one_group(times, change):
    groups, messages = groups_of(copied(blobs(60), times, change))
    assert adjusted_rand_score(np.repeat(range(60), times), groups) == 1
    assert f"{60 * (times - 1):,} rows are copies or near copies" in messages


def test_the_search_can_be_turned_off():
    assert len(groups_of(copied(blobs(60), 2, jitter), near_copies=False)[0].unique()) == 120


def test_copies_are_one_group_whatever_their_labels_and_keep_their_votes():
    data = copied(blobs(100), 10)
    data.labels[::19] = "gull"
    assert adjusted_rand_score(np.repeat(range(100), 10), groups_of(data)[0]) == 1


def test_copies_of_images_and_of_rows_that_lack_a_view():
    random = np.random.default_rng(0)
    pixels = np.repeat(random.integers(20, 230, (60, 16, 16)), 3, axis=0)
    numbers = jitter(np.repeat(random.normal(size=(60, 6)), 3, axis=0), random)
    numbers[:90] = np.nan
    noisy = (pixels + random.integers(-5, 6, pixels.shape)).astype(np.uint8)
    data = Dataset({"a": ViewData(noisy, "image"), "b": ViewData(numbers)}, np.arange(180) // 3 % 2)
    assert adjusted_rand_score(np.arange(180) // 3, groups_of(data)[0]) == 1


def test_interpolated_rows_join_their_nearer_end_and_are_warned_of():
    random = np.random.default_rng(0)
    real = random.normal(size=(200, 12))
    ends = np.stack([random.permutation(40)[:2] for _ in range(100)])
    shares = random.uniform(0, 1, (100, 1))
    made = real[ends[:, 0]] * (1 - shares) + real[ends[:, 1]] * shares
    labels = [1] * 40 + [0] * 160 + [1] * 100
    groups, messages = groups_of(dataset_of({"a": np.vstack([real, made])}, labels))
    nearer = np.where(shares[:, 0] < 0.5, ends[:, 0], ends[:, 1])
    assert (groups[200:] == groups[nearer]).float().mean() > 0.6
    assert len(groups[:200].unique()) == 200
    assert "as SMOTE makes them" in messages


def ordinary(kind, random):
    labels = np.arange(900) % 3
    if kind == "digits":
        return load_digits(return_X_y=True)
    if kind == "tight classes":
        return jitter(np.repeat(random.normal(size=(90, 20)), 10, 0), random), np.arange(900) // 10
    values = {
        "one feature": lambda: random.normal(size=(900, 1)),
        "a curve": lambda: np.sin(random.random((900, 1)) * np.arange(1, 30)),
        "a remote region": lambda: random.random((900, 2)) + 10 * (np.arange(900) < 50)[:, None],
        "few values": lambda: random.integers(3, size=(900, 4)),
        "categories and an age": lambda: np.c_[random.random((900, 7)) < 0.3, random.random(900)],
    }
    return values[kind](), labels


@pytest.mark.parametrize(
    "kind",
    [
        *("digits", "tight classes", "one feature", "a curve", "a remote region"),
        *("few values", "categories and an age"),
    ],
)
def test_ordinary_rows_stand_alone(kind):
    values, labels = ordinary(kind, np.random.default_rng(0))
    assert len(groups_of(dataset_of({"a": values}, labels))[0].unique()) >= 0.99 * len(labels)


@pytest.mark.parametrize("name", ["handwritten.mat", "PIE_face_10.mat", "adult.csv"])
def test_public_rows_stand_alone(shared_data, name):
    groups = groups_of(open_source(shared_data / name, purpose="train"), sample_rows=2000)[0]
    assert len(groups.unique()) >= 0.99 * len(groups)


def test_a_subject_under_two_names_is_one_group_and_a_stray_copy_joins_none():
    data, names = blobs(200), np.arange(200) // 20
    again = copied(data.take(np.r_[0:20, 20]), 1, jitter)
    groups = groups_of(named(Dataset.join([data, again]), [*names, *[99] * 20, 5]))[0]
    assert adjusted_rand_score([*names, *[0] * 20, 5], groups) == 1


def test_copies_never_chain_all_groups_into_one():
    groups, messages = groups_of(named(copied(blobs(60), 6, jitter), np.arange(360) % 6))
    assert len(groups.unique()) == 6
    assert "give a copy the group of its original" in messages


def test_an_update_joins_stored_subjects_and_stored_originals():
    known = parent_of(named(blobs(120), np.arange(120) % 6))
    groups = groups_of(named(blobs(2, seed=1), [4, 77]), known=known)[0]
    assert groups[0] == known.sample.groups[4]
    assert groups[1] not in known.sample.groups

    known = parent_of(blobs(120))
    new = Dataset.join([copied(blobs(120).take(slice(7, 8)), 1, jitter), blobs(20, seed=1)])
    groups = groups_of(new, known=known)[0]
    assert groups[0] == known.sample.groups[7]
    assert not torch.isin(groups[1:], known.sample.groups).any()


def test_streamed_rows_have_the_keys_of_their_subjects():
    job = prepared_with_messages(named(blobs(300), np.arange(300) % 6), sample_rows=100)[0].job
    assert job.grouped
    assert torch.equal(next(job.rest[0]()).groups.unique(), job.sample.groups.unique())


def test_too_few_groups_are_refused_or_warned_of():
    data = blobs(120)
    with pytest.raises(DataError, match="every row is in one group"):
        groups_of(named(data, [1] * 120))
    messages = groups_of(named(data, np.where(data.labels == "tern", 0, np.arange(120) % 3)))[1]
    assert "only 3 groups" in messages
    assert "rows in one group only: 'tern'" in messages
    assert "group" not in groups_of(named(data, np.arange(120) % 8))[1]
