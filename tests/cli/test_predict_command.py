"""`viewfuse predict`, and the files that it writes."""

import csv
import io
import json
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.models.data.samples import write
from tests.support.cluster import local_cluster
from tests.support.command import assert_refused, viewfuse
from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor
from viewfuse.errors import ViewfuseError
from viewfuse.scoring.writers import write_csv
from viewfuse_cli.predict import predict
from viewfuse_cli.shared_options import Device

VIEWS = arrays(blobs(30, seed=3))
IDS = [f"{number:03}" for number in range(30, 0, -1)]


@pytest.fixture(scope="module")
def expected(mgp_artifact):
    return Predictor.load(mgp_artifact, device="cpu").predict(VIEWS)


@pytest.fixture
def parts(tmp_path):
    columns = {f"{view}.{p}": c for view, values in VIEWS.items() for p, c in enumerate(values.T)}
    (tmp_path / "parts").mkdir()
    for number in range(3):
        table = pa.table({"id": IDS, **columns}).slice(10 * number, 10)
        pq.write_table(table, tmp_path / "parts" / f"part-{number}.parquet")
    return tmp_path / "parts"


def test_json_lines_go_to_stdout_and_notes_to_stderr(mgp_artifact, tmp_path, expected):
    image = VIEWS["image"].copy()
    image[-1, 0] = np.nan
    np.savez(tmp_path / "a.npz", **VIEWS | {"image": image}, id=IDS)
    result = viewfuse("predict", mgp_artifact, tmp_path / "a.npz", "--device", "cpu")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [record.pop("id") for record in records] == IDS
    assert records[0].keys() == expected.to_records()[0].keys()
    found = [record["probabilities"] for record in records]
    np.testing.assert_allclose(found[:-1], expected.probabilities[:-1], atol=1e-4)
    assert "note: 1 empty cells in view 'image'" in result.stderr


def test_the_readers_flags_reach_the_reader(mgp_artifact, tmp_path):
    path = write(tmp_path / "a.csv", "id;u;v;w\n1;1.234;2;3\n2;1;2;3\n")
    command = ("predict", mgp_artifact, path, "--device", "cpu", "--view", "sound=u,v,w")
    assert_refused(viewfuse(*command), "row 2, column 'u'", "--decimal")
    assert len(viewfuse(*command, "--decimal", ".").stdout.splitlines()) == 2


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl"])
def test_out_keeps_the_order_of_parts(mgp_artifact, parts, expected, suffix):
    out = parts.parent / "new" / f"answers.{suffix}"
    predict(mgp_artifact, parts, out)
    if suffix == "parquet":
        rows = pq.read_table(out).to_pylist()
    elif suffix == "jsonl":
        rows = [json.loads(line) for line in out.read_text().splitlines()]
        rows = [row | {"probabilities.tern": row["probabilities"][1]} for row in rows]
    else:
        delimiter = "," if suffix == "csv" else "\t"
        rows = list(csv.DictReader(out.read_text().splitlines(), delimiter=delimiter))
    assert [row["id"] for row in rows] == IDS
    assert [row["label"] for row in rows] == expected.label.tolist()
    found = [float(row["probabilities.tern"]) for row in rows]
    np.testing.assert_allclose(found, expected.probabilities[:, 1], atol=1e-4)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_fault_midway_leaves_the_old_file_whole(mgp_artifact, parts, suffix):
    out = write(parts.parent / f"answers.{suffix}", "old")
    last = pq.read_table(parts / "part-2.parquet")
    pq.write_table(last.set_column(1, "image.0", [[np.inf] * 10]), parts / "part-2.parquet")
    with pytest.raises(ViewfuseError, match=r"part-2\.parquet, row 1, column 'image\.0'"):
        predict(mgp_artifact, parts, out)
    assert out.read_text() == "old"
    assert sorted(entry.name for entry in parts.parent.iterdir()) == [out.name, "parts"]


def test_out_never_replaces_the_input(mgp_artifact, parts):
    part, link = parts / "part-0.parquet", parts.parent / "link.parquet"
    link.symlink_to(part)
    before = part.read_bytes()
    for data, out in ((part, part), (part, link), (parts, link), (parts, parts / "new.parquet")):
        with pytest.raises(ViewfuseError, match="the input"):
            predict(mgp_artifact, data, out)
    for out in (parts / "a.xlsx", mgp_artifact / "manifest.json", part / "a.csv"):
        with pytest.raises(ViewfuseError, match=r"--out|cannot write"):
            predict(mgp_artifact, part, out)
    assert part.read_bytes() == before


def test_formulas_stay_text_in_a_csv(expected):
    texts = np.array(["=1+1", "-2+3", "@SUM(A1)", "-7", "wren"] * 6)
    file = io.BytesIO()
    hostile = replace(expected, label=texts, view_label=np.stack([texts] * 3, axis=1))
    write_csv([(replace(hostile, classes=tuple(texts[:3].tolist())), texts.astype(object))], file)
    rows = list(csv.DictReader(file.getvalue().decode().splitlines()))
    for column in ("id", "label", "views.image.label"):
        assert [row[column] for row in rows[:5]] == ["'=1+1", "'-2+3", "'@SUM(A1)", "-7", "wren"]
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in (*row, *row.values()))


def test_workers_score_parts_in_row_order_and_name_a_damaged_one(mgp_artifact, parts, expected):
    out, last = parts.parent / "answers.parquet", parts / "part-2.parquet"
    with local_cluster() as cluster, cluster.get_client() as client:
        address = cluster.scheduler_address
        predict(mgp_artifact, parts, out, Device.cpu, address)
        assert any(client.run(lambda: "onnxruntime" in sys.modules).values())
        whole, page = last.read_bytes(), pq.read_metadata(last).row_group(0).column(3)
        start = page.data_page_offset
        last.write_bytes(whole[:start] + b"\xff" * 20 + whole[start + 20 :])
        with pytest.raises(ViewfuseError, match=r"part-2\.parquet is damaged"):
            predict(mgp_artifact, parts, out, Device.cpu, address)
    rows = pq.read_table(out)
    assert rows["id"].to_pylist() == IDS
    np.testing.assert_allclose(rows["probabilities.tern"], expected.probabilities[:, 1], atol=1e-4)
