"""Generated tables, with faults, get one answer or one refusal at every door."""

import csv
import io
import json
import warnings
from datetime import datetime, timedelta

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.wire import scrape
from tests.support.command import run
from tests.support.server import serving
from viewfuse import Predictor, ViewfuseError
from viewfuse.client import Client
from viewfuse.data import ReadOptions, open_source, read_dataset
from viewfuse.data.apply.datasets import align
from viewfuse.data.sources.python import dataset_from_python
from viewfuse.scoring.chunks import Scorer, score_source
from viewfuse.scoring.writers import write_csv

BODY = ["body.mass", "body.colour", "body.wild", "body.seen"]
SONG = ["song.low", "song.share", "song.length"]
HEADER = ["ring", *BODY, *SONG, "memo", "kind"]
COLOURS = ["grey", "light brown", "None"]
MODEL = "/v1/models/m"


def as_csv(header, rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([header, *rows])
    return text.getvalue()


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    from viewfuse_training.pipeline import train
    from viewfuse_training.settings import Settings

    folder, random = tmp_path_factory.mktemp("birds"), np.random.default_rng(0)
    rows = []
    for row in range(150):
        kind, (mass, low) = row % 2, random.normal(size=2).round(2)
        colour, wild = COLOURS[(kind + (row % 7 < 2)) % 3], random.random() < 0.2 + 0.3 * kind
        seen = datetime(2023, 1, 1) + timedelta(days=int(random.integers(200) + 150 * kind))
        song = [
            kind + low,
            f"{random.integers(60) + 30 * kind}%",
            f"0:{random.integers(10, 59)}:00",
        ]
        body = [1000 * (3 + kind + mass / 2), colour, wild, f"{seen:%d/%m/%Y}"]
        rows.append([f"r{row}", *body, *song, "seen", bool(kind)])
    rows[3][5] = -999
    (folder / "train.csv").write_text(as_csv(HEADER, rows), newline="")
    options = ReadOptions(label="kind", id="ring", ignore="memo", missing=("-999", "lost"))
    train(read_dataset(folder / "train.csv", options), Settings(), device="cpu").save(folder / "m")
    return folder / "m"


@pytest.fixture(scope="module")
def predictor(artifact):
    return Predictor.load(artifact, device="cpu", threads=1)


@pytest.fixture(scope="module")
def scorer(predictor):
    return Scorer(predictor.manifest, predictor.files, "cpu")


@pytest.fixture(scope="module")
def remote(artifact):
    store = f"sqlite:///{artifact.with_name('rows.db')}"
    with (
        serving(artifact, "--store", store, "--capture-share", "1") as server,
        Client(server.url) as client,
        httpx.Client(base_url=server.url) as http,
    ):
        yield client, http


def from_file(scorer, path):
    """As `viewfuse predict` with no option."""
    views, columns = scorer.manifest.views, scorer.manifest.columns
    [scored] = score_source(
        scorer, open_source(path, purpose="predict", views=views, columns=columns)
    )
    return scored.predictions


def posted(http, route, body):
    answer = http.post(route, content=json.dumps(body)).json()
    if "error" in answer:
        raise ViewfuseError(answer["error"], code=answer["code"])
    return answer


def doors(artifact, scorer, predictor, remote, header, rows, delimiter):
    """Each door, as a function that gives the probabilities and the columns with gaps."""
    client, http = remote
    path, stored = artifact.with_name("new.csv"), artifact.with_name("new.parquet")
    path.write_text(as_csv(header, rows, delimiter), newline="")
    # pandas would take the category None for an empty cell, and $ or % make it keep text.
    frame = pd.read_csv(path, sep=delimiter, keep_default_na=False, na_values=["", "NA"])
    frame.to_parquet(stored)
    records = frame.to_dict("records")

    def of(answer):
        return answer.probabilities, answer.filled

    def estimator():
        manifest = predictor.manifest
        dataset = dataset_from_python(frame, views=manifest.views, columns=manifest.columns)
        return of(predictor.predict_batch(align(dataset, predictor.decoder).batch))

    def version_1():
        found = posted(http, f"{MODEL}:predict", {"instances": records})["predictions"]
        return [p["probabilities"] for p in found], [p.get("filled", ()) for p in found]

    def version_2():
        cells = [dict(zip(header, row, strict=True)) for row in rows]
        inputs = [
            {"name": view, "datatype": "BYTES", "shape": [len(rows), len(names)]}
            | {"data": [row.get(name, "") for row in cells for name in names]}
            for view, names in (("body", BODY), ("song", SONG))
        ]
        body = {"inputs": inputs, "outputs": [{"name": "probabilities"}]}
        [output] = posted(http, "/v2/models/m/infer", body)["outputs"]
        return np.reshape(output["data"], output["shape"]), None

    def pasted():
        texts = (as_csv(header, [row], delimiter) for row in rows)
        parsed = [posted(http, f"{MODEL}:parse", {"text": text}) for text in texts]
        return of(client.predict("m", [row["instance"] for row in parsed]))

    found = {
        "csv": lambda: of(from_file(scorer, path)),
        "parquet": lambda: of(from_file(scorer, stored)),
        "frame": lambda: of(predictor.predict(frame)),
        "records": lambda: of(predictor.predict(records)),
        "client": lambda: of(client.predict("m", frame)),
        "estimator": estimator,
        "/v1": version_1,
        "paste": pasted,
    }
    # A tensor has no names to get wrong.
    return found | ({"/v2": version_2} if set(header) <= {*HEADER, "weather"} else {})


def outcome(door):
    try:
        with warnings.catch_warnings(action="ignore"):
            return door()
    except ViewfuseError as error:
        return error.code


EMPTY = st.sampled_from(["", "NA", "n/a", "?", "-999", "-999.0", "lost", "#N/A"])
VALUES = st.floats(-5, 5).map(lambda value: round(value, 2))
DAYS = st.dates(datetime(2022, 1, 1).date(), datetime(2026, 1, 1).date())
CELLS = st.tuples(
    EMPTY | st.integers(1000, 5000).map("{:,}".format) | st.just("$2,100.50") | VALUES.map(str),
    EMPTY | st.sampled_from([*COLOURS, "GREY ", "Light  Brown", "teal", 'a "b", c', "7"]),
    EMPTY | st.sampled_from(["True", "false", "1", "0", "1.0", "maybe"]),
    EMPTY | DAYS.map(str) | DAYS.map("{:%d/%m/%Y}".format) | DAYS.map("{:%b %d, %Y}".format),
    # One cell is always there, so that no row is without a view.
    VALUES.map("{:.2f}".format) | VALUES.map(" {:.1e}".format),
    EMPTY | st.integers(0, 99).map("{}%".format) | st.just("0.25"),
    EMPTY | st.sampled_from(["0:20:00", "25 min", "PT1H", "0 days 00:41:10"]),
)
BAD_CELLS = [
    *[("body.mass", cell) for cell in ("heavy", "55%", "1e39", "2024-06-05")],
    *[("body.seen", cell) for cell in ("06/25/2024", "soon", "2024-06-05T10:00+02:00")],
    *[("song.share", cell) for cell in ("55", "$1")],
    ("song.length", "1200"),
]
BAD_NAMES = {"body.colour": "body.colur", "song.low": "sound.low", "body.mass": "Body.Mass "}
FAULTS = st.sampled_from(
    [("none", None)] * 6
    + [("cell", cell) for cell in BAD_CELLS]
    + [("rename", name) for name in BAD_NAMES]
    + [("drop", ["body.colour"]), ("drop", BODY), ("add", "weather")]
)


def with_fault(table, kind, detail):
    if kind == "cell":
        table.loc[table.index[-1], detail[0]] = detail[1]
    if kind == "rename":
        return table.rename(columns={detail: BAD_NAMES[detail]})
    if kind == "add":
        return table.assign(**{detail: "wet"})
    return table.drop(columns=detail) if kind == "drop" else table


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(CELLS, min_size=1, max_size=5), FAULTS, st.sampled_from(",;\t"), st.randoms())
def test_every_door_agrees(artifact, scorer, predictor, remote, cells, fault, delimiter, random):
    table = pd.DataFrame([[f"n{n}", *row, "", "a"] for n, row in enumerate(cells)], columns=HEADER)
    table = with_fault(table[random.sample(HEADER, len(HEADER))], *fault)
    given = list(table), table.values.tolist(), delimiter
    found = {
        n: outcome(door) for n, door in doors(artifact, scorer, predictor, remote, *given).items()
    }
    expected = found["records"]
    refused = fault[0] == "cell" or (fault[0] == "rename" and fault[1] != "body.mass")
    assert isinstance(expected, str) == refused
    for name, answer in found.items():
        if refused:
            assert answer == expected, name
        else:
            assert not isinstance(answer, str), (name, answer)
            np.testing.assert_allclose(answer[0], expected[0], atol=1e-4, err_msg=name)
            assert answer[1] is None or tuple(map(tuple, answer[1])) == expected[1], name


def test_a_stored_row_is_kept_as_it_came_and_exports_to_the_same_answer(
    artifact, scorer, remote, tmp_path
):
    client, http = remote
    row = {"ring": "kept", "mass": 3000, "colour": "teal", "seen": "05/06/2024", "share": "55%"}
    first = client.predict("m", [row | {"length": "25 min"}])
    assert client.feedback("m", {"kept": True})["stored"] == 1
    [stored] = http.get(f"{MODEL}/rows", params={"state": "labelled"}).json()["rows"]
    assert stored["label"] is True
    assert stored["instance"] == {
        "body": {"mass": 3000, "colour": "teal", "wild": None, "seen": "2024-06-05"},
        "song": [None, "55%", "0:25:00"],
    }
    for name in ("rows.csv", "rows.parquet"):
        run("labelled", f"sqlite:///{artifact.with_name('rows.db')}", "m", "--out", tmp_path / name)
        again = from_file(scorer, tmp_path / name)
        np.testing.assert_allclose(again.probabilities, first.probabilities, atol=1e-4)
        assert again.filled == first.filled


def test_boolean_labels_come_back_as_booleans(predictor, remote):
    client, http = remote
    rows = [{"mass": 2000, "low": -1}, {"mass": 5000, "low": 2}]
    for answer in (predictor.predict(rows), client.predict("m", rows)):
        assert (answer.label.dtype, answer.label.tolist()) == (bool, [False, True])
    assert posted(http, f"{MODEL}:predict", {"instances": rows})["predictions"][0]["label"] is False
    tensor = {"name": "song", "datatype": "BYTES", "shape": [1, 3], "data": ["-2", "0", ""]}
    label = posted(http, "/v2/models/m/infer", {"inputs": [tensor]})["outputs"][0]
    assert (label["datatype"], label["data"]) == ("BOOL", [False])


def test_the_artifact_remembers_how_its_table_was_read(scorer, predictor, tmp_path):
    roles, song = predictor.manifest.columns, predictor.manifest.views[1]
    assert (roles.label, roles.id, roles.unused) == ("kind", "ring", ("memo",))
    assert (song.missing, song.decimal) == (("-999", "lost"), ".")
    (tmp_path / "new.csv").write_text(f"{','.join(SONG)}\n-999,1%,1h\n,1%,1h\n0,1%,1h\n")
    found = from_file(scorer, tmp_path / "new.csv")
    np.testing.assert_allclose(found.probabilities[0], found.probabilities[1], atol=1e-6)
    assert [row.get("filled") for row in found.to_records()] == [["song.low"]] * 2 + [None]
    file = io.BytesIO()
    write_csv([(found, None)], file)
    assert pd.read_csv(io.BytesIO(file.getvalue()))["filled"][0] == '["song.low"]'


def test_numpy_values_go_through_the_client_and_gaps_are_counted(predictor, remote):
    client, http = remote
    row = {"ring": np.int64(7), "mass": np.float32(2500), "colour": pd.NA, "wild": np.True_}
    row |= {"seen": np.datetime64("2023-03-01T00:00", "ns"), "memo": pd.Timestamp("2020-01-01")}
    row |= {"song": {"low": np.nan, "share": np.float16(0.5), "length": np.timedelta64(20, "m")}}
    before = scrape(http)
    found, local = client.predict("m", [row] * 3), predictor.predict([row] * 3)
    np.testing.assert_allclose(found.probabilities, local.probabilities, atol=1e-4)
    assert (found.id, found.filled) == ((7,) * 3, (("body.colour", "song.low"),) * 3)
    after = scrape(http)
    for view in ("body", "song"):
        assert after("view_filled_total", view=view) - before("view_filled_total", view=view) == 3
    with pytest.raises(ValueError, match=r"instance 0, column 'body\.mass': expected a finite"):
        client.predict("m", [row | {"mass": np.inf}])
