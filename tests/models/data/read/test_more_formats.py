"""JSON Lines, Feather, zipped tables, AnnData and MuData."""

import json
import sys
import zipfile
from itertools import cycle

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.models.data.samples import (
    AUDIO,
    FEATURES,
    IDS,
    LABELS,
    PHOTO,
    SPECS,
    as_text,
    assert_clean,
    assert_refused,
    folder_rows,
    noted,
    read,
    wide_frame,
    wide_rows,
    write,
    write_folder,
)

# anndata and mudata use parts of pandas that it is retiring.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def nested_rows():
    return [
        {
            "id": id_,
            "label": label,
            "audio": dict(zip(FEATURES["audio"], audio, strict=True)),
            "photo": photo,
        }
        for id_, label, audio, photo in zip(
            IDS, LABELS, AUDIO.tolist(), PHOTO.tolist(), strict=True
        )
    ]


def test_a_wide_table_in_each_format(tmp_path):
    wide_frame().to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    wide_frame().to_json(tmp_path / "a.ndjson.gz", orient="records", lines=True)
    wide_frame().to_feather(tmp_path / "a.feather")
    wide_frame().to_csv(tmp_path / "a.csv.zip", index=False)
    wide_frame().to_csv(tmp_path / "b.zip", index=False)
    zipped(tmp_path / "a.zip", **{"t/a.tsv": as_text(wide_rows(), "\t"), "__MACOSX/._a.tsv": "x"})
    for path in tmp_path.iterdir():
        assert_clean(read(path))


def test_a_narrow_table_with_a_list_and_words_is_no_long_table(tmp_path):
    rows = [
        {"id": row["id"], "label": row["label"], "colour": colour, "photo": row["photo"]}
        for row, colour in zip(nested_rows(), cycle(["red", "grey"]), strict=False)
    ]
    dataset = read(write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))))
    np.testing.assert_array_equal(dataset.views["photo"].values, PHOTO)


def test_json_objects_are_views_and_absent_keys_are_empty(tmp_path):
    rows = nested_rows()
    assert_clean(read(write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))))
    rows[0]["audio"], rows[1]["photo"], rows[2]["audio"]["low"] = None, None, float("nan")
    del rows[3]["audio"]["mid"]
    dataset = read(write(tmp_path / "a.jsonl", "\n\n".join(map(json.dumps, rows))))
    empty = np.argwhere(np.isnan(dataset.views["audio"].values)).tolist()
    assert empty == [[0, 0], [0, 1], [0, 2], [2, 0], [3, 1]]
    assert np.isnan(dataset.views["photo"].values[1]).all()


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ('{"id": "x", "label', "one JSON object"),
        ("[1, 2]", "one JSON object"),
        ('{"label": "a", "label": "b"}', "'label' is there twice"),
        ('{"label": "wren", "audio": {"low": "loud"}}', "'loud'"),
    ],
)
def test_a_faulty_line_of_json_is_named(tmp_path, line, phrase):
    lines = [*map(json.dumps, nested_rows()), "", line]
    assert_refused(write(tmp_path / "a.jsonl", "\n".join(lines)), "row 26", phrase)


def test_a_folder_of_them_and_an_archive_that_copies_a_table(tmp_path):
    write_folder(tmp_path, folder_rows())
    pd.read_csv(tmp_path / "audio.csv").to_feather(tmp_path / "audio.feather")
    pd.read_csv(tmp_path / "photo.csv").to_json(
        tmp_path / "photo.jsonl", orient="records", lines=True
    )
    zipped(tmp_path / "labels.csv.zip", **{"labels.csv": (tmp_path / "labels.csv").read_text()})
    assert noted(read(tmp_path), "'audio.feather', 'labels.csv.zip', 'photo.jsonl'")
    for path in tmp_path.glob("*.csv"):
        path.unlink()
    assert_clean(read(tmp_path))


def test_archives_and_feather_files_that_cannot_be_read(tmp_path):
    two = {"a.csv": "x", "b.csv": "y"}
    assert_refused(zipped(tmp_path / "a.zip", **two), "unpack it")
    assert_refused(zipped(tmp_path / "a.csv.zip", **two), "2 files", "unpack it")
    assert_refused(write(tmp_path / "b.csv.zip", "no archive"), "damaged")
    assert_refused(write(tmp_path / "a.feather", "no table"), "damaged")
    assert_refused(
        zipped(tmp_path / "c.zip", **{"a.csv": "0" * 2**21}), "--size-limit", size_limit=1e-3
    )
    pd.DataFrame({"a": np.zeros(2**18)}).to_feather(tmp_path / "b.feather")
    assert_refused(tmp_path / "b.feather", "--size-limit", size_limit=1e-3)


@pytest.fixture
def annotated():
    """A view as an AnnData, which cannot yet write the strings of pandas 3."""
    anndata = pytest.importorskip("anndata")

    def build(name, values, rows=slice(None), **obs):
        frame = pd.DataFrame(obs, index=IDS).iloc[rows]
        return anndata.AnnData(values[rows], obs=frame, var=pd.DataFrame(index=[*FEATURES[name]]))

    with pd.option_context("future.infer_string", False):
        yield build


def test_anndata(tmp_path, annotated):
    data = annotated(
        "audio", sparse.csr_matrix(AUDIO), kind=LABELS, donor=list("abc") * 8, depth=1.5
    )
    data.obsm["X_pca"], data.layers["counts"] = PHOTO, AUDIO * 2
    data.write_h5ad(path := tmp_path / "cells.h5ad")
    assert_refused(path, "--label", "'kind'")
    dataset = read(path, label="kind", group="donor")
    np.testing.assert_array_equal(dataset.views["X"].values, AUDIO)
    assert dataset.views["X"].features == FEATURES["audio"]
    assert (dataset.labels.tolist(), dataset.ids.tolist()) == (LABELS, IDS)
    assert dataset.groups.tolist() == list("abc") * 8
    assert noted(dataset, "'X_pca', 'counts'")
    assert noted(dataset, "'depth'")
    assert_clean(read(path, label="kind", view=("audio=X", "photo=X_pca")))


def test_anndata_in_a_folder_is_joined_by_its_ids(tmp_path, annotated):
    write_folder(tmp_path, folder_rows())
    (tmp_path / "audio.csv").unlink()
    annotated("audio", AUDIO, slice(None, None, -1)).write_h5ad(tmp_path / "audio.h5ad")
    assert_clean(read(tmp_path))


def test_mudata(tmp_path, annotated):
    mudata = pytest.importorskip("mudata")
    views = {
        "audio": annotated("audio", AUDIO, label=LABELS),
        "photo": annotated("photo", PHOTO, slice(None, 0, -1)),
    }
    mudata.MuData(views).write(path := tmp_path / "cells.h5mu")
    dataset = read(path, "evaluate", SPECS)
    assert (dataset.labels.tolist(), dataset.ids.tolist()) == (LABELS, IDS)
    np.testing.assert_array_equal(dataset.views["audio"].values, AUDIO)
    np.testing.assert_array_equal(dataset.views["photo"].values, [[np.nan] * 2, *PHOTO[1:]])


def test_anndata_that_cannot_be_read(tmp_path, annotated, monkeypatch):
    annotated("audio", AUDIO, label=LABELS).write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "a") as file:
        file.create_dataset("uns/huge", (2**20, 2**20), "f8", chunks=(64, 64))
    assert_refused(path, "--size-limit")
    with h5py.File(path, "a") as file:
        file["uns/other"] = h5py.ExternalLink(str(tmp_path / "b.h5"), "/")
    assert_refused(path, "'uns/other' is a link")
    assert_refused(write(path, "no HDF5"), "damaged")
    monkeypatch.setitem(sys.modules, "anndata", None)
    assert_refused(path, "the extra 'omics'")
