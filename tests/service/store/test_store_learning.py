"""The queue's order, which labelled rows stand for traffic, and the table that holds them."""

import csv
from itertools import islice

import numpy as np
import pytest

from tests.service.store.asking import PLAIN, STRANGE, Asker
from tests.support.command import assert_refused, viewfuse
from viewfuse import ViewfuseError
from viewfuse.batch import Batch
from viewfuse.data import read_dataset
from viewfuse.data.apply.datasets import align
from viewfuse.images import encode_image
from viewfuse.schema.views.vector import VectorView
from viewfuse_cli.labelled import labelled
from viewfuse_service.store import ranking
from viewfuse_service.store.database import Database
from viewfuse_service.store.export import StoredRows


def test_a_sketch_keeps_the_distances_of_scaled_rows():
    values = np.random.default_rng(0).random((40, 300))
    units = 10.0 ** (np.arange(300) % 5)
    spec = VectorView(name="v", width=300, low=[0] * 300, high=units.tolist())
    found = ranking.sketch([spec], Batch((values * units,), np.ones((40, 1), bool)))
    ratios = np.linalg.norm(np.diff(found, axis=0), axis=1) / np.diff(values, axis=0).std(axis=1)
    assert np.abs(ratios - 1).max() < 0.3


def test_the_order_visits_each_kind_of_strange_row_and_leaves_out_a_labelled_kind():
    random = np.random.default_rng(0)
    kinds = np.repeat(np.arange(5), [100, 20, 20, 20, 300])
    sketches = (np.eye(64)[kinds] + random.normal(0, 0.02, (460, 64))).astype("f4")
    useful = np.array([2, 1, 1, 1, 0.01])[kinds]

    def first(count, known):
        order = ranking.spread(sketches, useful, kinds < 4, known, np.ones(len(known), bool))
        return kinds[list(islice(order, count))]

    assert sorted(first(4, sketches[:0])) == [0, 1, 2, 3]
    assert sorted(first(3, sketches[:1])) == [1, 2, 3]
    assert first(161, sketches[:0]).tolist().index(4) == 160


def test_the_queue_returns_to_where_the_model_was_wrong(asker):
    """All four rows get one answer, and the two kinds mirror each other."""
    rows = [{"id": k * n, "a": [k, -k, n / 8, -n / 8]} for k in (1, -1) for n in (1, 2)]
    [answer] = {prediction["label"] for prediction in asker.predict(rows)}
    for kind in (1, -1):
        asker.label({kind: "wren", -kind: answer}, new_class=True)
        assert [row["id"] for row in asker.rows()] == [2 * kind, -2 * kind]


def test_the_marked_rows_keep_the_mix_of_traffic(storing, asker):
    ids = [answer["id"] for answer in asker.predict([STRANGE] * 100 + [PLAIN] * 900)]

    def marked():
        with Database(storing.store).transaction() as connection:
            [table] = StoredRows(connection, asker.model, 0, lists=True).chunks()
        chosen = set(table.filter(table["random_draw"])["id"].to_pylist())
        return len(chosen & set(ids[:100])), len(chosen & set(ids[100:]))

    for end, expected in ((100, (0, 0)), (190, (10, 90)), (1000, (100, 900))):
        asker.label(dict.fromkeys(ids[:end], "x"))
        assert marked() == expected


def test_the_table_is_read_as_the_rows_were_answered(storing, toy, mixed, tmp_path, capsys):
    photo, url = encode_image(np.eye(7, dtype=np.uint8) * 200), storing.store
    rows = [
        {"id": "=1+1", "photo": photo, "note": "gull größe", "form": [0.25, "green"]},
        {"id": 2, "note": "=gull", "form": [1e-7, "red"]},
        {"id": 2**70 + 1, "photo": photo},
    ]
    for model, own in (("toy", [{"id": "=1+1", **STRANGE}, PLAIN]), ("mixed", rows)):
        with Asker(storing, model) as asker:
            answers = asker.predict(own)
            asker.label({a["id"]: "@SUM(A1)" for a in answers}, new_class=True)
    out = tmp_path / "rows.parquet"
    labelled(url, "mixed", out)
    assert "wrote 3 labelled rows" in capsys.readouterr().err
    data = read_dataset(out, purpose="update", views=mixed.manifest.views)
    again = mixed.predict_batch(align(data, mixed.decoder).batch)
    assert again.probabilities == pytest.approx(np.array([a["probabilities"] for a in answers]))
    assert (data.ids.tolist(), set(data.labels), data.notes) == (
        ["=1+1", "2", str(2**70 + 1)],
        {"@SUM(A1)"},
        (),
    )
    assert data.sampled.tolist() == [True] * 3
    kinds = {name: view.kind for name, view in read_dataset(out, purpose="train").views.items()}
    assert (list(kinds), kinds["photo"]) == (["photo", "note", "form"], "image")

    out = tmp_path / "rows.csv"
    labelled(url, "toy", out)
    assert "apostrophe" in capsys.readouterr().err
    first = next(csv.DictReader(out.read_text().splitlines()))
    assert (first["id"], first["label"], first["b.0"]) == ("'=1+1", "'@SUM(A1)", "-9")
    data = read_dataset(out, purpose="update", views=toy.manifest.views)
    header, rest = out.read_text().split("\n", 1)
    out.write_text(header.replace("random_draw", "Random Draw") + "\n" + rest)
    assert read_dataset(out, purpose="update", views=toy.manifest.views).sampled is not None
    assert (data.ids[0], data.labels[0]) == ("=1+1", "@SUM(A1)")
    batch = align(data, toy.decoder).batch
    assert batch.present.tolist() == [[True, True, False], [False, False, True]]
    with pytest.raises(ViewfuseError, match=r"it has those of .*mixed"):
        labelled(url, "absent", out)


def test_exporting_makes_no_store(tmp_path):
    url = f"sqlite:///{tmp_path}/typo.db"
    assert_refused(viewfuse("labelled", url, "toy", "--out", tmp_path / "a.csv"), "no store at")
    assert list(tmp_path.iterdir()) == []
