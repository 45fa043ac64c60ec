"""One small data set, and the files that people would save it as."""

import io

import numpy as np
import pandas as pd
import pytest

from viewfuse.data import ReadOptions, read_dataset
from viewfuse.errors import DataError
from viewfuse.schema.views.vector import VectorView

ROWS = 24
_draws = np.random.default_rng(5)
IDS = [f"s{number:03}" for number in _draws.permutation(500)[:ROWS]]
LABELS = ["goéland", "sterne", "wren"] * (ROWS // 3)
AUDIO = np.round(_draws.normal(size=(ROWS, 3)) * 50, 2)
PHOTO = np.round(_draws.random((ROWS, 2)), 4)
FEATURES = {"audio": ("low", "mid", "high"), "photo": ("red", "blue")}
VALUES = {"audio": AUDIO, "photo": PHOTO}
SPECS = tuple(
    VectorView(name=name, width=len(own), features=own, fill=(9.0,) * len(own))
    for name, own in FEATURES.items()
)


def wide_rows():
    header = ["id", "label", *(f"{v}.{f}" for v, own in FEATURES.items() for f in own)]
    numbers = np.hstack([AUDIO, PHOTO]).tolist()
    return [header] + [[i, c, *map(str, n)] for i, c, n in zip(IDS, LABELS, numbers, strict=True)]


def wide_frame():
    return pd.read_csv(io.StringIO(as_text(wide_rows())))


def with_column(name, values, rows=None):
    rows = rows or wide_rows()
    values = [name, *(list(values) * ROWS)[: len(rows) - 1]]
    return [[*row, str(value)] for row, value in zip(rows, values, strict=True)]


def folder_rows(ids=IDS, shuffle=True):
    """The rows of each table. Every view is in an order of its own."""
    tables = {"labels": [["id", "label"], *map(list, zip(map(str, ids), LABELS, strict=True))]}
    for seed, (name, values) in enumerate(VALUES.items()):
        order = np.random.default_rng(seed).permutation(ROWS) if shuffle else range(ROWS)
        tables[name] = [["id", *FEATURES[name]]]
        tables[name] += [[str(ids[row]), *map(str, values[row].tolist())] for row in order]
    return tables


def as_text(rows, delimiter=",", newline="\n"):
    return "".join(delimiter.join(row) + newline for row in rows)


def write(path, content):
    content = as_text(content) if isinstance(content, list) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_folder(folder, tables):
    for name, rows in tables.items():
        write(folder / f"{name}.csv", rows)
    return folder


def read(path, purpose="train", views=None, **options):
    return read_dataset(path, ReadOptions(**options), purpose=purpose, views=views)


def assert_clean(dataset, ids=IDS, labels=LABELS):
    assert [name.lower() for name in dataset.views] == list(VALUES)
    for view, values in zip(dataset.views.values(), VALUES.values(), strict=True):
        np.testing.assert_array_equal(view.values, values)
        assert not view.categories
    assert (None if dataset.labels is None else dataset.labels.tolist()) == labels
    assert (None if dataset.ids is None else dataset.ids.tolist()) == ids


def assert_refused(path, *phrases, **options):
    with pytest.raises(DataError) as caught:
        read(path, **options)
    for phrase in phrases:
        assert phrase in str(caught.value)


def noted(dataset, phrase):
    return any(phrase in note for note in dataset.notes)
