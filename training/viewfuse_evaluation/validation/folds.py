"""Split labelled rows into folds, so that no held-out row has its group or its copy in training."""

import hashlib
import warnings

import numpy as np
import torch
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

from viewfuse.batch import Array
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.errors import DataError
from viewfuse.progress import Silent
from viewfuse_training.job import Rows
from viewfuse_training.later import periods
from viewfuse_training.prepare.groups import group_sample, named_keys
from viewfuse_training.settings import Settings


def group_keys(rows: Dataset, truth: Array, settings: Settings) -> Array | None:
    """One key for rows of one named group, and for copies of a row. None if each stands alone."""
    features = [
        torch.tensor(_comparable(view), dtype=torch.float32) for view in rows.views.values()
    ]
    present, named = torch.ones(len(rows), len(features)), named_keys(rows.groups, len(rows))
    # The search for near copies compares every pair of rows.
    near = settings.near_copies and len(rows) <= settings.sample_rows
    every = Rows.without_gaps(
        features, present, torch.tensor(truth), named, torch.ones(len(rows)).bool()
    )
    # The training of each fold says the same about copies.
    keys = group_sample(every, None, near, Silent())
    return keys.numpy() if rows.groups is not None or len(keys.unique()) < len(rows) else None


def make_folds(
    truth: Array, keys: Array | None, times: Array | None, folds: int, seed: int
) -> list[tuple[Array, Array]]:
    """Each fold's training and held-out rows. With `times`, a period is judged by all before it."""
    if times is None:
        held = held_out_rows(truth, keys, folds, seed)
        return [(np.setdiff1d(np.arange(len(truth)), rows), rows) for rows in held]
    parts = periods(times, folds + 1)
    return [(np.concatenate(parts[:fold]), parts[fold]) for fold in range(1, folds + 1)]


def held_out_rows(truth: Array, keys: Array | None, folds: int, seed: int) -> list[Array]:
    """Each fold's rows. The classes are spread as evenly as the groups allow."""
    units = len(truth) if keys is None else len(np.unique(keys))
    if units < folds or np.bincount(truth).max() < folds:
        most = f"{units:,} groups" if units < folds else "fewer rows than that in every class"
        raise DataError(f"cannot make {folds} folds: the data has {most}. Lower --folds")
    splitter = StratifiedKFold if keys is None else StratifiedGroupKFold
    with warnings.catch_warnings():
        # A class with fewer rows than folds is named by `validate` itself, where it matters.
        warnings.simplefilter("ignore", UserWarning)
        held = [
            r for _, r in splitter(folds, shuffle=True, random_state=seed).split(truth, truth, keys)
        ]
    if all(map(len, held)):
        return held
    return [rows for _, rows in GroupKFold(folds).split(truth, truth, keys)]


def _comparable(view: ViewData) -> Array:
    """Standard scores. An image or a text becomes a hash, so only its exact copy is near."""
    if view.kind == "vector":
        values = np.ma.masked_invalid(view.values.astype(np.float64))
        return np.ma.filled((values - values.mean(axis=0)) / values.std(axis=0), 0)
    cells = (c.tobytes() if isinstance(c, np.ndarray) else repr(c).encode() for c in view.values)
    return np.array([list(hashlib.sha256(cell).digest()[:16]) for cell in cells]) / 64
