"""Parquet in the wide layout, as parts that stream."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.models.data.samples import (
    AUDIO,
    FEATURES,
    IDS,
    LABELS,
    PHOTO,
    SPECS,
    VALUES,
    assert_clean,
    assert_refused,
    noted,
    read,
    write,
)
from viewfuse.data import ReadOptions, open_source
from viewfuse.data.read import parquet
from viewfuse.data.sources import parts as stream


def wide(**more):
    features = {f"{v}.{f}": VALUES[v][:, p] for v in FEATURES for p, f in enumerate(FEATURES[v])}
    return pa.table({"id": IDS, "label": LABELS, **features, **more})


def write_parts(folder, table, rows=2, name="part-{}.parquet"):
    for number, start in enumerate(range(0, len(table), rows)):
        pq.write_table(table.slice(start, rows), folder / name.format(number))
    return folder


def test_a_large_file_is_split_by_row_groups_into_parts_that_hold_no_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "PART_ROWS", 10)
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 3)
    pq.write_table(wide(), tmp_path / "a.parquet", row_group_size=5)
    source = open_source(tmp_path / "a.parquet")
    assert [part.rows for part in source.parts] == [10, 10, 4]
    assert source.parts[1].name.endswith("a.parquet, rows 11 to 20")
    sent = pickle.dumps(source.parts[1])
    assert IDS[10].encode() not in sent
    assert [len(chunk) for chunk in pickle.loads(sent).chunks()] == [3, 2, 3, 2]
    assert_clean(source.read())


def test_parts_keep_their_natural_order_whatever_their_column_order(tmp_path):
    write_parts(tmp_path, wide())
    pq.write_table(wide().slice(6, 2).select([6, 5, 4, 3, 2, 1, 0]), tmp_path / "part-3.parquet")
    pq.write_table(wide().slice(0, 0), tmp_path / "part-99.parquet")
    write(tmp_path / "_SUCCESS", b"")
    write(tmp_path / ".part-0.parquet.crc", b"x")
    assert_clean(read(tmp_path))
    assert_clean(read(tmp_path, "predict", SPECS), labels=None)


def test_parts_under_any_names_are_known_by_their_columns(tmp_path):
    for name, start in (("april", 0), ("may", 12)):
        pq.write_table(wide().slice(start, 12), tmp_path / f"{name}.parquet")
    assert_clean(read(tmp_path))


@pytest.mark.parametrize("names", [("audio", "photo"), ("view1", "view2"), ("mic1", "mic2")])
def test_a_parquet_table_per_view_is_joined(tmp_path, names):
    for name, values in zip(names, (AUDIO, PHOTO), strict=True):
        columns = {"id": IDS, "label": LABELS, "f0": values[:, 0], "f1": values[:, 1]}
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    dataset = read(tmp_path)
    assert (tuple(dataset.views), len(dataset)) == (names, 24)


def test_folders_that_stand_for_a_column(tmp_path):
    pq.write_to_dataset(wide(), tmp_path, partition_cols=["label"])
    dataset = read(tmp_path)
    assert dict(zip(dataset.ids, dataset.labels, strict=True)) == dict(
        zip(IDS, LABELS, strict=True)
    )


def test_chunks_agree_on_labels_and_categories(tmp_path):
    table = wide(**{"b.colour": ["red"] * 12 + ["blue"] * 12})
    table = table.set_column(1, "label", pa.array(["1", "2"] * 6 + ["1", "other"] * 6))
    source = open_source(write_parts(tmp_path, table, 12))
    assert [chunk.labels[0] for chunk in source.chunks()] == ["1", "1"]
    view = source.read().views["b"]
    assert [view.categories[0][int(code)] for code in view.values[11:13, 0]] == ["red", "blue"]


def test_rows_are_counted_after_the_split_and_the_unlabelled(tmp_path):
    table = wide(split=["train"] * 18 + ["test"] * 6)
    write_parts(
        tmp_path, table.set_column(1, "label", pa.array([*LABELS[:7], None, *LABELS[8:]])), 6
    )
    assert_refused(tmp_path, "part-1.parquet, row 2", "--drop-unlabelled")
    source = open_source(tmp_path, ReadOptions(drop_unlabelled=True))
    assert [part.rows for part in source.parts] == [6, 5, 6]
    assert source.read().ids.tolist() == IDS[:7] + IDS[8:18]
    assert noted(source.read(), "left out 1 row with no label")
    assert read(tmp_path, "predict", SPECS).ids.tolist() == IDS[18:]


def test_lists_nulls_and_image_bytes(tmp_path):
    columns = {
        "embedding": [None, *AUDIO[1:].tolist()],
        "count.birds": [None, *range(2, 48, 2)],
        "count.seen": [True, False] * 12,
        "photo": [{"bytes": b"png", "path": None}] * 24,
        "label": np.arange(24.0) % 3,
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    dataset = read(tmp_path / "a.parquet")
    np.testing.assert_array_equal(dataset.views["embedding"].values, [[np.nan] * 3, *AUDIO[1:]])
    np.testing.assert_array_equal(dataset.views["count"].values[:2], [[np.nan, 1], [2, 0]])
    assert dataset.views["photo"].values[0] == b"png"
    assert dataset.labels.tolist() == [0, 1, 2] * 8


def test_a_part_with_other_columns_is_named(tmp_path):
    write_parts(tmp_path, wide(), 8)
    pq.write_table(wide(extra=IDS).drop_columns("photo.red"), tmp_path / "part-2.parquet")
    assert_refused(tmp_path, "part-2.parquet has other", "lacks 'photo.red'", "adds 'extra'")


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize("damage", ["cut", "empty", "page", "value"])
def test_a_damaged_part_is_named(tmp_path, number, damage):
    path = write_parts(tmp_path, wide(), 8) / f"part-{number}.parquet"
    pq.write_table(wide().slice(0, 8), path, compression="none", write_page_checksum=True)
    whole = path.read_bytes()
    page = pq.read_metadata(path).row_group(0).column(3).data_page_offset
    damaged = {
        "cut": whole[:-50],
        "empty": b"",
        "page": whole[:page] + b"\xff" * 20 + whole[page + 20 :],
        "value": whole.replace(AUDIO[3, 1].tobytes(), bytes(8), 1),
    }
    write(path, damaged[damage])
    assert_refused(tmp_path, f"part-{number}.parquet is damaged")


def test_a_column_that_starts_empty_is_typed_by_a_later_part(tmp_path):
    later = {"b.colour": ["red", "blue"] * 12, "caption": ["a bird at sea"] * 24, "e": list(AUDIO)}
    pq.write_table(wide(**{n: pa.nulls(24) for n in later}), tmp_path / "part-0.parquet")
    pq.write_table(wide(**later), tmp_path / "part-1.parquet")
    views = read(tmp_path).views
    assert views["b"].categories == {0: ("blue", "red")}
    assert views["caption"].values[23:25].tolist() == [None, "a bird at sea"]
    np.testing.assert_array_equal(views["e"].values, [*np.full((24, 3), np.nan), *AUDIO])


def test_parts_that_are_named_for_their_split_stream(tmp_path):
    write_parts(tmp_path, wide().slice(0, 18), 9, "train-0000{}-of-00002.parquet")
    write_parts(tmp_path, wide().slice(18), 9, "test-0000{}-of-00001.parquet")
    assert [part.rows for part in open_source(tmp_path).parts] == [9, 9]
    assert noted(read(tmp_path), "read the train part")
    assert read(tmp_path, "predict", SPECS).ids.tolist() == IDS[18:]
    assert_clean(read(tmp_path, split="all"))
