"""The column that says which rows belong together, in every layout."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from tests.models.data.samples import (
    AUDIO,
    IDS,
    LABELS,
    PHOTO,
    ROWS,
    SPECS,
    assert_clean,
    assert_refused,
    folder_rows,
    noted,
    read,
    wide_rows,
    with_column,
    write,
    write_folder,
)
from viewfuse.data import read_dataset
from viewfuse.data.dataset import Dataset
from viewfuse.data.sources import parts
from viewfuse.data.sources.python import dataset_from_python
from viewfuse.errors import DataError

SUBJECTS = [str(row // 4 + 1) for row in range(ROWS)]


def wide(folder):
    return write(folder / "a.csv", with_column("subject", SUBJECTS))


def streamed(folder):
    pd.read_csv(wide(folder)).to_parquet(folder / "a.parquet", row_group_size=5)
    return folder / "a.parquet"


def in_labels(folder):
    tables = folder_rows()
    tables["labels"] = with_column("subject", SUBJECTS, tables["labels"])
    return write_folder(folder, tables)


def in_every_table(folder):
    by_id = {"id": "subject", **dict(zip(IDS, SUBJECTS, strict=True))}
    tables = {n: [[*row, by_id[row[0]]] for row in rows] for n, rows in folder_rows().items()}
    return write_folder(folder, tables)


def own_file(folder):
    write(folder / "subject.txt", "\n".join(SUBJECTS))
    return write_folder(folder, folder_rows())


def own_array(folder):
    np.save(folder / "subject.npy", np.array(SUBJECTS, float))
    return write_folder(folder, folder_rows())


def arrays():
    subject = np.array(SUBJECTS, int)
    return {"audio": AUDIO, "photo": PHOTO, "label": LABELS, "id": IDS, "subject": subject}


def npz(folder):
    np.savez(folder / "a.npz", **arrays())
    return folder / "a.npz"


def mat(folder):
    savemat(folder / "a.mat", arrays())
    return folder / "a.mat"


LAYOUTS = [wide, streamed, in_labels, in_every_table, own_file, own_array, npz, mat]


@pytest.mark.parametrize("save", LAYOUTS)
def test_groups_are_read_and_are_no_feature(tmp_path, save, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 5)
    path = save(tmp_path)
    dataset = read(path, group="Subject")
    assert_clean(dataset)
    assert dataset.groups.tolist() == SUBJECTS
    assert not noted(dataset, "--group")
    assert_refused(path, "'subjcet'", "--group", group="subjcet")


@pytest.mark.parametrize("save", [save for save in LAYOUTS if save is not in_every_table])
def test_groups_that_were_not_named_get_a_note_and_are_no_feature(tmp_path, save):
    dataset = read(save(tmp_path))
    assert_clean(dataset)
    assert dataset.groups is None
    assert noted(dataset, "pass --group subject")


@pytest.mark.parametrize("save", LAYOUTS)
@pytest.mark.parametrize("group", [None, "subject", "absent"])
def test_rows_to_score_may_hold_or_lack_the_groups(tmp_path, save, group):
    path = save(tmp_path)
    assert_clean(read(path, "predict", SPECS, group=group), labels=None)
    dataset = read(path, "evaluate", SPECS, group=group)
    assert_clean(dataset)
    assert (dataset.groups is not None) == (group == "subject")
    assert noted(dataset, "no 'absent' for --group") == (group == "absent")


@pytest.mark.parametrize("save", LAYOUTS)
def test_a_model_remembers_the_name_of_its_groups(tmp_path, save):
    path = save(tmp_path)
    columns = read(path, group="subject").columns
    dataset = read_dataset(path, purpose="update", views=SPECS, columns=columns)
    assert dataset.groups.tolist() == SUBJECTS
    path = write(tmp_path / "new.csv", wide_rows())
    dataset = read_dataset(path, purpose="update", views=SPECS, columns=columns)
    assert dataset.groups is None
    assert noted(dataset, "no 'subject' for --group")
    assert_refused(path, "--group", purpose="update", views=SPECS, group="subject")


def test_training_asks_about_a_feature_that_looks_like_groups(tmp_path):
    rows = [[cell.rpartition(".")[2] for cell in wide_rows()[0]], *wide_rows()[1:]]
    path = write(tmp_path / "a.csv", with_column("Patient ID", SUBJECTS, rows))
    assert_refused(path, "--group 'Patient ID'", "--categorical 'Patient ID'")
    assert_refused(in_every_table(tmp_path / "folder"), "audio.csv", "photo.csv", "--group subject")
    assert "Patient ID" not in read(path, group="Patient ID").views["view1"].features
    assert "Patient ID" in read(path, categorical="patient id").views["view1"].features
    path = write(tmp_path / "a.csv", with_column("patient", ["yes", "no"], rows))
    assert "patient" in read(path).views["view1"].features


def test_empty_cells_make_one_group_and_spellings_are_merged(tmp_path):
    path = write(tmp_path / "a.csv", with_column("who", ["Ann", "", "ann ", "NA", "007", "Ann"]))
    dataset = read(path, group="who")
    assert dataset.groups[:6].tolist() == ["Ann", "", "Ann", "", "007", "Ann"]
    assert noted(dataset, "an empty 'who' are taken as one group")


def test_groups_follow_their_rows(tmp_path):
    rows = with_column("subject", SUBJECTS)
    rows[1][1] = ""
    dataset = read(write(tmp_path / "a.csv", rows), group="subject", drop_unlabelled=True)
    joined = Dataset.join([dataset.take(slice(10, None)), dataset.take(np.arange(10))])
    assert joined.groups.tolist() == SUBJECTS[11:] + SUBJECTS[1:11]


@pytest.mark.parametrize("given", ["name", "series", "list"])
def test_groups_in_python(tmp_path, given):
    frame = pd.read_csv(wide(tmp_path))
    groups = {"name": "subject", "series": frame["subject"], "list": SUBJECTS}[given]
    dataset = dataset_from_python(frame, LABELS, groups=groups)
    assert_clean(dataset, ids=None)
    assert dataset.groups.tolist() == SUBJECTS
    assert not noted(dataset, "--group")
    with pytest.raises(DataError, match="23 in the groups"):
        dataset_from_python({"audio": AUDIO}, LABELS, groups=SUBJECTS[1:])
