"""A file, a data frame, the client, raw HTTP and pasted text give a row the same answer."""

import csv
import io
import json

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.wire import scrape
from tests.support.server import serving
from viewfuse import Predictor
from viewfuse.artifact.store import GRAPH, Artifact
from viewfuse.client import Client
from viewfuse.data import ReadOptions, open_source, read_dataset
from viewfuse.data.apply.datasets import align
from viewfuse.errors import DataError
from viewfuse.scoring.chunks import Scorer, score_source
from viewfuse.scoring.writers import write_csv

HEADER = ["ring", "body.mass", "body.colour", "body.wild", "song.low", "song.high", "memo", "kind"]
COLOURS = ["grey", "light brown", "None"]


def as_csv(rows, delimiter=",", header=HEADER):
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
        kind, (mass, low, high) = row % 3, random.normal(size=3).round(2)
        colour, wild = COLOURS[(kind + (row % 7 == 0)) % 3], random.random() < 0.3 * kind
        cells = [1000 * (2 + kind + mass / 2), colour, wild, kind + low, high - kind]
        rows.append([f"r{row}", *cells, "seen", "abc"[kind]])
    rows[3][4] = -999
    (folder / "train.csv").write_text(as_csv(rows), newline="")
    options = ReadOptions(label="kind", id="ring", ignore="memo", missing=("-999", "lost"))
    train(read_dataset(folder / "train.csv", options), Settings(), device="cpu").save(folder / "m")
    return folder / "m"


@pytest.fixture(scope="module")
def predictor(artifact):
    return Predictor.load(artifact, device="cpu", threads=1)


@pytest.fixture(scope="module")
def scorer(artifact):
    model = Artifact.open(artifact)
    return Scorer(model.manifest, {GRAPH: model.read(GRAPH)}, "cpu")


@pytest.fixture(scope="module")
def remote(artifact):
    with (
        serving(artifact) as server,
        Client(server.url) as client,
        httpx.Client(base_url=server.url) as http,
    ):
        yield client, http


def from_file(scorer, path):
    """As `viewfuse predict` with no option."""
    source = open_source(path, purpose="predict", views=scorer.manifest.views)
    [scored] = score_source(scorer, source)
    return scored.predictions


EMPTY = st.sampled_from(["", "NA", "n/a", "?", "-999", "-999.0", "lost", "#N/A"])
VALUES = st.floats(-5, 5).map(lambda value: round(value, 2))
NUMBER = EMPTY | VALUES.map(str) | VALUES.map("{:.0%}".format) | VALUES.map(" {:.1e}".format)
MASS = NUMBER | st.integers(1000, 5000).map("{:,}".format) | st.just("$2,100.50")
COLOUR = EMPTY | st.sampled_from([*COLOURS, "GREY ", "Light  Brown", "teal", 'a "b", c', "7"])
WILD = EMPTY | st.sampled_from(["True", "false", "1", "0", "1.0", "maybe"])
# One cell is always there, so that no row is without a view.
ROWS = st.lists(st.tuples(MASS, COLOUR, WILD, VALUES.map(str), NUMBER), min_size=1, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(ROWS, st.sampled_from(",;\t"), st.permutations(range(len(HEADER))))
def test_every_way_in_agrees(artifact, scorer, predictor, remote, cells, delimiter, order):
    client, http = remote
    rows = [[f"n{n}", *row, "", "a"] for n, row in enumerate(cells)]
    header, *rows = ([row[column] for column in order] for row in [HEADER, *rows])
    path = artifact.with_name("new.csv")
    path.write_text(as_csv(rows, delimiter, header), newline="")
    expected = from_file(scorer, path)

    # pandas would take the category None for an empty cell.
    frame = pd.read_csv(path, sep=delimiter, keep_default_na=False, na_values=["", "NA"])
    records = frame.to_dict("records")
    raw = http.post("/v1/models/m:predict", content=json.dumps({"instances": records})).json()
    ids = tuple(f"n{n}" for n in range(len(rows)))
    assert raw["predictions"][0]["id"] == "n0"
    found = [
        (answer.probabilities, answer.filled)
        for given in (frame, records)
        for answer in (predictor.predict(given), client.predict("m", given))
        if answer.id == ids
    ]
    assert len(found) == 4
    found.append(
        zip(*((p["probabilities"], p.get("filled", ())) for p in raw["predictions"]), strict=True)
    )
    pasted = [
        http.post("/v1/models/m:parse", json={"text": as_csv([row], delimiter, header)}).json()
        for row in rows
    ]
    answer = predictor.predict([row["instance"] for row in pasted])
    found.append((answer.probabilities, [row["filled"] for row in pasted]))
    for probabilities, filled in found:
        np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-4)
        assert tuple(map(tuple, filled)) == expected.filled


def test_the_artifact_remembers_how_its_table_was_read(scorer, predictor, tmp_path):
    roles, song = predictor.manifest.columns, predictor.manifest.views[1]
    assert (roles.label, roles.id, roles.unused) == ("kind", "ring", ("memo",))
    assert (song.missing, song.decimal) == (("-999", "lost"), ".")
    (tmp_path / "new.csv").write_text("song.low,song.high\n-999,1\n,1\n0,1\n")
    found = from_file(scorer, tmp_path / "new.csv")
    np.testing.assert_allclose(found.probabilities[0], found.probabilities[1], atol=1e-6)
    assert [row.get("filled") for row in found.to_records()] == [["song.low"]] * 2 + [None]
    file = io.BytesIO()
    write_csv([(found, None)], file)
    assert pd.read_csv(io.BytesIO(file.getvalue()))["filled"][0] == '["song.low"]'


def test_a_column_in_another_coding_is_refused_and_one_new_category_is_not(predictor, tmp_path):
    def aligned(colours):
        rows = [[3000, colours[row % len(colours)], row % 2] for row in range(12)]
        (tmp_path / "new.csv").write_text(as_csv(rows, header=HEADER[1:4]), newline="")
        views = predictor.manifest.views
        return align(
            read_dataset(tmp_path / "new.csv", purpose="predict", views=views), predictor.decoder
        )

    assert aligned(["teal"]).filled["body"].tolist() == [[False, True, False]] * 12
    with pytest.raises(DataError, match=r"'colour': expected any of 'None', 'grey'.*'B', 'G'"):
        aligned(["G", "B"])


def test_numpy_values_go_through_the_client_and_fills_are_counted(predictor, remote):
    client, http = remote
    row = {"ring": np.int64(7), "mass": np.float32(2500), "colour": pd.NA, "wild": np.True_}
    row |= {"memo": pd.Timestamp("2020-01-01"), "song": {"low": np.nan, "high": np.float16(1)}}
    before = scrape(http)
    found, local = client.predict("m", [row] * 3), predictor.predict([row] * 3)
    np.testing.assert_allclose(found.probabilities, local.probabilities, atol=1e-4)
    assert (found.id, found.filled) == ((7,) * 3, (("body.colour", "song.low"),) * 3)
    after = scrape(http)
    for view in ("body", "song"):
        assert after("view_filled_total", view=view) - before("view_filled_total", view=view) == 3
    with pytest.raises(ValueError, match=r"instance 0, column 'body\.mass': expected a finite"):
        client.predict("m", [row | {"mass": np.inf}])
