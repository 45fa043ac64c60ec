"""Matching rows to a model: labels, Python objects, views and columns."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from tests.models.data.samples import AUDIO, FEATURES, IDS, LABELS, PHOTO, SPECS, assert_clean
from tests.support.schema import categories
from viewfuse.data.apply.datasets import align
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.labels import class_positions, normalise_labels
from viewfuse.data.sources.python import dataset_from_python
from viewfuse.errors import DataError
from viewfuse.schema.views.vector import VectorView

DECODER = Decoder(SPECS, {})
DOORS = VectorView(
    name="car", width=2, columns=categories({1: ("2", "4", "More")}), fill=(5.0, 1.0)
)
nan = np.nan


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (np.array([[1.0], [5.0]]), [1, 5]),
        (np.array([1, 200], np.uint8), [1, 200]),
        (["1", " 2.0", "-3", "4.000e+00", "1E+01"], [1, 2, -3, 4, 10]),
        ([1, "b", 2.0], ["1", "b", "2"]),
        (["007", "7"], ["007", "7"]),
        ([0.5, 1], ["0.5", "1"]),
        (np.array([b"a", b"b"]), ["a", "b"]),
        ([True, False], [True, False]),
        (["TRUE", "false"], [True, False]),
    ],
)
def test_labels_are_booleans_whole_numbers_or_text(given, expected):
    assert normalise_labels(given).tolist() == expected


@pytest.mark.parametrize("given", [[1, None], np.array([1, nan]), ["a", " "], ["a", nan]])
def test_a_missing_label_is_refused(given):
    with pytest.raises(DataError, match="row 2 has no label"):
        normalise_labels(given)


def test_class_positions_take_an_exact_spelling_or_the_only_like_one():
    assert class_positions(["7.0", "007", "9", "x"], (9, 7)).tolist() == [1, 1, 0, -1]
    assert class_positions([7, 3], ("07", "wren")).tolist() == [0, -1]
    assert class_positions(["A", "a", "WREN "], ("a", "A", "wren")).tolist() == [1, 0, 2]
    assert class_positions(["aa"], ("AA", "Aa")).tolist() == [-1]


def test_views_and_columns_are_matched_by_name():
    view = ViewData(np.c_[AUDIO[:, ::-1], PHOTO], features=("HIGH", "mid", "Low", "x", "y"))
    batch, repairs = align(Dataset({"Audio": view}), DECODER)
    np.testing.assert_array_equal(batch.inputs[0], AUDIO)
    assert batch.present.tolist() == [[True, False]] * 24
    assert repairs == {"rows with no view 'photo', which the data lacks": 24}


def test_scattered_cells_stay_empty_and_are_counted_and_an_empty_row_is_missing():
    audio = np.array([[1, nan, nan], [nan, nan, nan]])
    batch, repairs = align(
        Dataset({"audio": ViewData(audio), "photo": ViewData(PHOTO[:2])}), DECODER
    )
    np.testing.assert_array_equal(batch.inputs[0], [[1, nan, nan], [0, 0, 0]])
    assert batch.present[:, 0].tolist() == [True, False]
    assert repairs == {"empty cells in view 'audio'": 2}
    assert np.isnan(audio[0, 1])


@pytest.mark.parametrize(
    ("view", "codes"),
    [
        (
            ViewData(
                np.array([[1, 0], [1, 1], [1, 2]]), columns=categories({1: ("2.0", "more", "x")})
            ),
            [0, 2, -1],
        ),
        (ViewData(np.array([[1, 4], [1, 2], [1, 3]])), [1, 0, -1]),
    ],
)
def test_categories_are_recoded_and_unknown_ones_counted(view, codes):
    batch, repairs = align(Dataset({"car": view}), Decoder([DOORS], {}))
    assert batch.inputs[0][:, 1].tolist() == codes
    assert repairs == {"unknown categories in 'car.1'": 1}


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"sound": ViewData(AUDIO[:2])}, "unknown view 'sound'"),
        ({"audio": ViewData(PHOTO[:2])}, "expected 3 features, got 2"),
        (
            {"photo": ViewData(PHOTO[:2], features=("red", "green"))},
            "'photo.green'.* nearest .*blue'",
        ),
        ({"photo": ViewData(PHOTO[:2], "text")}, "expected the kind vector, got text"),
        (
            {"photo": ViewData(np.zeros((2, 2)), columns=categories({0: ("hot",)}))},
            "'photo.red': expected a number",
        ),
        ({"photo": ViewData(np.array([[1, 1], [1, np.inf]]))}, r"row 102 .*id 'b'.*'blue'"),
        ({"photo": ViewData(np.array([[1, 1], [nan, nan]]))}, r"row 102 .*id 'b'.* has no view"),
    ],
)
def test_rows_that_do_not_fit(views, message):
    with pytest.raises(DataError, match=message):
        align(Dataset(views, ids=np.array(["a", "b"])), DECODER, first_row=100)


def test_python_views_in_every_container():
    pandas = pytest.importorskip("pandas")
    frames = {
        view: pandas.DataFrame(values, columns=FEATURES[view])
        for view, values in (("audio", AUDIO), ("photo", PHOTO))
    }
    wide = pandas.concat([frame.add_prefix(f"{v}.") for v, frame in frames.items()], axis=1)
    mixed = {"audio": sparse.csr_matrix(AUDIO), "photo": PHOTO.tolist()}
    for X in (
        mixed,
        frames,
        wide.assign(id=range(24), label=LABELS),
        pandas.concat(frames, axis=1),
    ):
        assert_clean(dataset_from_python(X, pandas.Series(LABELS)), None)
    for X in ([AUDIO, PHOTO], (AUDIO.tolist(), frames["photo"]), wide.iloc[:, ::-1]):
        assert_clean(dataset_from_python(X, views=SPECS), None, None)


@pytest.mark.parametrize("X", [AUDIO, AUDIO.tolist(), [AUDIO], AUDIO.astype(object), list(AUDIO)])
@pytest.mark.parametrize("known", [None, [VectorView(name="view1", width=3)]])
def test_a_single_matrix(X, known):
    for y in (LABELS, None):
        found = dataset_from_python(X, y, views=known).views["view1"]
        np.testing.assert_array_equal(found.values, AUDIO)


def test_python_texts_images_categories_and_missing_rows():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"doors": pandas.Categorical([2, 4]), "size": pandas.array([1, None])})
    X = {
        "words": ["hi", None],
        "photo": [None, np.zeros((6, 6))],
        "car": frame,
        "v": [None, [1, 2]],
    }
    views = dataset_from_python(X).views
    assert [view.kind for view in views.values()] == ["text", "image", "vector", "vector"]
    assert views["car"].categories == {0: ("2", "4")}
    np.testing.assert_array_equal(views["car"].values, [[0, 1], [1, nan]])
    np.testing.assert_array_equal(views["v"].values, [[nan, nan], [1, 2]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"audio": [[1, 2, 3], [1]]}, "row 2: expected 3 features"),
        ({"audio": 3}, "got int"),
        ({"sound": AUDIO}, "unknown view"),
        (AUDIO, "expected 2 views"),
        ({"audio": AUDIO, "photo": PHOTO[1:]}, "rows differ"),
    ],
)
def test_python_input_that_does_not_fit(X, message):
    with pytest.raises(DataError, match=message):
        dataset_from_python(X, views=SPECS)


def test_pieces_with_other_columns_are_not_joined():
    view = ViewData(PHOTO, features=("red", "blue"))
    with pytest.raises(DataError, match="differ"):
        ViewData.join([view, replace(view, features=("blue", "red"))])


def test_importing_the_readers_loads_no_file_library():
    code = "import sys, viewfuse; print({'pyarrow', 'scipy', 'h5py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_frames_with_one_index_in_two_orders_are_refused():
    pandas = pytest.importorskip("pandas")
    audio = pandas.DataFrame(AUDIO, IDS)
    with pytest.raises(DataError, match="'audio' and 'photo' have the same index"):
        dataset_from_python({"audio": audio, "photo": pandas.DataFrame(PHOTO, IDS)[::-1]})
    with pytest.raises(DataError, match="and 'the labels' have the same index"):
        dataset_from_python(audio, pandas.Series(LABELS, IDS)[::-1])
    assert dataset_from_python(audio, pandas.Series(LABELS)).labels.tolist() == LABELS


def test_a_frame_needs_no_flags():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(AUDIO, columns=["low", "temp.max", "high"])
    spec = VectorView(name="view1", width=3, features=tuple(frame))
    for dataset in (dataset_from_python(frame), dataset_from_python(frame, views=[spec])):
        np.testing.assert_array_equal(dataset.views["view1"].values, AUDIO)
    with pytest.raises(DataError, match=r"'ring'.*too many for categories: mend, drop or rename"):
        dataset_from_python(frame.assign(ring=IDS))
    kinds = dataset_from_python({"kind": pandas.Series(LABELS, dtype="category")}).views["kind"]
    assert kinds.categories == {0: tuple(LABELS[:3])}
