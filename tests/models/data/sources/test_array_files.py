"""MATLAB and NumPy files, in the layouts that public multi-view sets use."""

import h5py
import numpy as np
import pytest
from scipy import io, sparse

from tests.models.data.samples import (
    AUDIO,
    IDS,
    LABELS,
    PHOTO,
    SPECS,
    assert_clean,
    assert_refused,
    read,
)
from viewfuse.schema.views.vector import VectorView

CLASSES = np.arange(24) % 3 + 1.0
ONE_HOT = np.eye(3)[np.arange(24) % 3]
NUMBERED = [VectorView(name="view1", width=3), VectorView(name="view2", width=2)]


def save_classic(path, variables):
    def convert(value):
        if isinstance(value, dict):
            return {name: convert(field) for name, field in value.items()}
        return np.fromiter(value, object, len(value)) if isinstance(value, list) else value

    io.savemat(path, convert(variables), do_compression=True)
    return path


def save_hdf5(path, variables):
    """As save -v7.3 does: transposed, with cells as references, below a 512-byte header."""

    def store(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for field, inner in value.items():
                store(node, field, inner)
        elif isinstance(value, list):
            pool = group.file.require_group("#refs#")
            references = [[store(pool, str(len(pool)), cell).ref] for cell in value]
            node, kind = group.create_dataset(name, data=references, dtype=h5py.ref_dtype), "cell"
        elif sparse.issparse(value):
            node, kind = group.create_group(name), "double"
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            node["data"] = value.data
            node["ir"], node["jc"] = value.indices.astype("u8"), value.indptr.astype("u8")
        elif isinstance(value, str):
            codes = np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None]
            node, kind = group.create_dataset(name, data=codes), "char"
        else:
            node, kind = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


@pytest.fixture(params=[save_classic, save_hdf5])
def mat(request, tmp_path):
    return lambda variables: request.param(tmp_path / "set.mat", variables)


LAYOUTS = {
    "rows first": {"X": [AUDIO, PHOTO], "Y": CLASSES[:, None]},
    "features first": {"X": [AUDIO.T, PHOTO.T], "gt": CLASSES},
    "each its own way": {"fea": [AUDIO.T, PHOTO], "gnd": CLASSES},
    "labels per view": {"data": [AUDIO.T, PHOTO.T], "truelabel": [CLASSES, CLASSES]},
    "sparse": {"X": [sparse.csc_array(AUDIO), sparse.csc_array(PHOTO.T)], "truth": CLASSES},
    "one-hot": {"X": [AUDIO, PHOTO], "Y": ONE_HOT},
    "signed one-hot by columns": {"X": [AUDIO, PHOTO], "target": 2 * ONE_HOT.T - 1},
    "sparse one-hot": {"X": [AUDIO, PHOTO], "labels": sparse.csc_array(ONE_HOT)},
    "numbered": {"X2": PHOTO, "X1": AUDIO.T, "y": CLASSES, "k": 3.0, "about": "birds"},
    "a struct": {"birds": {"X": [AUDIO, PHOTO], "Y": CLASSES}},
    "unheard-of names": {"stuff": [AUDIO, PHOTO], "kinds": CLASSES, "words": ["a", "bc"]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_matlab_layouts(mat, layout):
    path = mat(LAYOUTS[layout])
    for dataset in (read(path), read(path, "evaluate", NUMBERED)):
        assert list(dataset.views) == ["view1", "view2"]
        np.testing.assert_array_equal(dataset.views["view1"].values, AUDIO)
        np.testing.assert_array_equal(dataset.views["view2"].values, PHOTO)
        assert dataset.labels.tolist() == [1, 2, 3] * 8


@pytest.mark.parametrize(
    "variables",
    [
        {"audio": AUDIO.T, "photo": PHOTO, "label": LABELS},
        {"X": [AUDIO, PHOTO], "view_names": ["audio", "photo"], "Y": LABELS},
    ],
)
def test_matlab_names_and_text_labels(mat, variables):
    assert_clean(read(mat(variables)), None)


def test_with_no_labels_the_model_settles_the_orientation(mat):
    assert_clean(read(mat({"X": [AUDIO.T, PHOTO.T]}), "predict", SPECS), None, None)
    assert len(read(mat({"X1": AUDIO.T}), "predict", NUMBERED)) == 24


def test_a_square_matrix_follows_the_others_or_needs_the_option(mat):
    square = np.arange(24.0 * 24).reshape(24, 24)
    found = read(mat({"X": [square.T, PHOTO.T], "Y": CLASSES})).views["view1"]
    np.testing.assert_array_equal(found.values, square)
    path = mat({"X": [square.T], "Y": CLASSES})
    assert_refused(path, "(24, 24)", "--transpose")
    np.testing.assert_array_equal(read(path, transpose=True).views["view1"].values, square)


@pytest.mark.parametrize(
    "variables",
    [
        {
            "x1_train": AUDIO[:18],
            "x1_test": AUDIO[18:],
            "gt_train": CLASSES[:18],
            "gt_test": CLASSES[18:],
        },
        {
            "trainX": [AUDIO[:18]],
            "testX": [AUDIO[18:]],
            "trainY": CLASSES[:18],
            "testY": CLASSES[18:],
        },
        {
            "train": {"X": AUDIO[:18], "y": CLASSES[:18]},
            "test": {"X": AUDIO[18:], "y": CLASSES[18:]},
        },
        {
            "X": AUDIO,
            "y": CLASSES,
            "train_idx": np.arange(1.0, 19),
            "test_idx": np.arange(19.0, 25),
        },
    ],
)
def test_a_files_own_split(mat, variables):
    path = mat(variables)
    for dataset, rows in (
        (read(path), slice(18)),
        (read(path, "evaluate", NUMBERED), slice(18, None)),
        (read(path, "predict", NUMBERED, split="train"), slice(18)),
        (read(path, split="all"), slice(None)),
    ):
        np.testing.assert_array_equal(dataset.views["view1"].values, AUDIO[rows])


@pytest.mark.parametrize(
    ("variables", "phrases"),
    [
        ({"X": [AUDIO, PHOTO[1:]], "Y": CLASSES}, ["rows differ", "23 in view 'view2'"]),
        ({"audio": AUDIO, "photo": PHOTO[1:], "Y": CLASSES}, ["23 in view 'photo'"]),
        ({"X": [AUDIO, PHOTO]}, ["no labels", "--label"]),
        ({"Y": CLASSES}, ["no views"]),
        ({"X": [AUDIO], "Y": np.ones((24, 3))}, ["one label per row"]),
        ({"X": [AUDIO], "Y": CLASSES, "gt": CLASSES[::-1]}, ["could each hold the labels"]),
        ({"A": [AUDIO], "B": [PHOTO], "Y": CLASSES}, ["could each hold the views"]),
        ({"X": [AUDIO], "Y": np.r_[CLASSES[:23], np.nan]}, ["row 24", "--drop-unlabelled"]),
    ],
)
def test_faulty_matlab_files(mat, variables, phrases):
    assert_refused(mat(variables), "set.mat", *phrases)


def test_an_npz_with_ids_images_text_and_remarks(tmp_path):
    pixels = np.arange(24 * 3 * 6 * 8).reshape(24, 3, 6, 8).astype(np.uint8)
    texts = [f"a bird of day {day}" for day in range(23)] + [""]
    path = tmp_path / "a.npz"
    np.savez(path, audio=AUDIO, photo=PHOTO, label=LABELS, id=IDS, seed=3, class_names=LABELS[:3])
    assert_clean(read(path))
    np.savez(path, photo=pixels, caption=texts, size=PHOTO[:, 0], label=CLASSES)
    views = read(path).views
    np.testing.assert_array_equal(views["photo"].values, pixels.transpose(0, 2, 3, 1))
    assert views["photo"].values.dtype == np.uint8
    assert (views["caption"].kind, views["caption"].values[-1]) == ("text", None)
    assert views["size"].values.shape == (24, 1)


@pytest.mark.parametrize(
    ("arrays", "phrases"),
    [
        ({"adio": AUDIO, "photo": PHOTO}, ["unknown view 'adio'"]),
        ({"audio": np.where(AUDIO[4, 1] == AUDIO, np.inf, AUDIO)}, ["row 5, column 2", "finite"]),
        ({"audio": AUDIO * 1j}, ["complex"]),
        ({"audio": AUDIO[:0]}, ["empty"]),
        ({"audio": AUDIO, "id": IDS[1:]}, ["23 in the ids"]),
    ],
)
def test_faulty_arrays(tmp_path, arrays, phrases):
    np.savez(tmp_path / "a.npz", **arrays)
    assert_refused(tmp_path / "a.npz", "a.npz", *phrases, purpose="predict", views=SPECS)


@pytest.mark.parametrize(
    ("name", "rows", "widths", "classes"),
    [
        ("handwritten", 2000, [240, 76, 216, 47, 64, 6], 10),
        ("handwritten_6views", 1600, [240, 76, 216, 47, 64, 6], 10),
        ("cub_googlenet_doc2vec_c10", 600, [1024, 300], 10),
        ("PIE_face_10", 680, [484, 256, 279], 68),
        ("scene15_mtv", 4485, [20, 59, 40], 15),
    ],
)
def test_the_public_sets(shared_data, name, rows, widths, classes):
    dataset = read(shared_data / f"{name}.mat")
    shapes = {name: view.values.shape for name, view in dataset.views.items()}
    assert shapes == {f"view{n}": (rows, width) for n, width in enumerate(widths, 1)}
    assert len(set(dataset.labels)) == classes
