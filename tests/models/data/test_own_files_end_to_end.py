"""A user's own files, through every command and the server."""

import json

import httpx
import numpy as np
import pandas
import pytest
import scipy.io

from benchmarks.reading import save_as_tables
from tests.support import command
from tests.support.server import serving
from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor
from viewfuse.data.apply.datasets import align
from viewfuse.data.sources.python import dataset_from_python
from viewfuse.errors import InputError

GENES = {"gull": "AA", "tern": "Aa", "wren": "aa"}


def run(*arguments):
    return command.run(*arguments, "--device", "cpu")


def predictions(artifact, data):
    out = artifact.parent / f"{artifact.name}.jsonl"
    run("predict", artifact, data, "--out", out)
    return [json.loads(line) for line in out.read_text().splitlines()]


def birds(rows, seed):
    """Only the gene tells the classes apart, and its values differ only in letter case."""
    data = blobs(rows, seed=seed, widths={"audio": 2}, spread=30)
    frame = pandas.DataFrame(arrays(data)["audio"].round(2), columns=["audio.low", "audio.high"])
    frame["body.gene"] = [GENES[label] for label in data.labels]
    frame["body.doors"] = np.random.default_rng(seed).choice(["2", "4", "5+"], rows)
    frame.loc[[3, 8], "audio.low"] = frame.loc[[5], "body.doors"] = np.nan
    return frame.assign(id=[f"{seed}-{row}" for row in range(rows)], label=data.labels)


def save(frame, path):
    frame.to_csv(path, sep=";", decimal=",", na_rep="NA", encoding="utf-8-sig")
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    run("train", save(birds(90, 0), folder / "birds.csv"), "--out", folder / "birds")
    return folder / "birds"


def test_predict_evaluate_and_update_read_categories_and_empty_cells(model, tmp_path, capsys):
    frame = birds(30, 1)
    frame.loc[7, "body.doors"] = "3"
    path = save(frame.iloc[:, ::-1], tmp_path / "new.csv")

    def assert_noted():
        notes = " ".join(capsys.readouterr().err.split())
        assert "2 empty cells in view 'audio'" in notes
        assert "1 unknown categories in 'body.doors'" in notes

    found = predictions(model, path)
    assert [[row["id"], row["label"]] for row in found] == frame[["id", "label"]].values.tolist()
    assert_noted()
    assert json.loads(run("evaluate", model, path, "--json", "--sample", 10))["accuracy"] == 1
    assert_noted()
    run("update", model, path, "--out", tmp_path / "updated")
    assert_noted()
    updated = predictions(tmp_path / "updated", path)
    assert [row["label"] for row in updated] == frame.label.tolist()


def test_a_file_a_frame_and_a_request_get_one_answer(model, tmp_path):
    frame, predictor = birds(12, 2), Predictor.load(model, device="cpu")
    expected = [row["probabilities"] for row in predictions(model, save(frame, tmp_path / "a.csv"))]
    dataset = dataset_from_python(frame, views=predictor.manifest.views)
    found = predictor.predict_batch(align(dataset, predictor.decoder).batch).probabilities
    np.testing.assert_allclose(found, expected, atol=1e-4)

    cells = frame.astype(object).where(frame.notna(), None).values.tolist()
    instances = [{"audio": row[:2], "body": row[2:4]} for row in cells]
    with serving(model) as server, httpx.Client(base_url=server.url, trust_env=False) as client:
        route = "/v1/models/birds:predict"
        answer = client.post(route, json={"instances": instances}).json()["predictions"]
    np.testing.assert_allclose([row["probabilities"] for row in answer], expected, atol=1e-4)


def test_a_category_takes_its_exact_spelling_or_the_only_like_one(model):
    predictor = Predictor.load(model, device="cpu")
    rows = [["AA", "2"], ["Aa", "2"], ["aa", "2"], ["aa", 2.0], ["aa", " 2"]]
    found = predictor.predict({"body": rows})
    assert found.label.tolist() == ["gull", "tern", "wren", "wren", "wren"]
    np.testing.assert_allclose(found.probabilities[3:], found.probabilities[[2, 2]], atol=1e-6)
    with pytest.raises(InputError, match="'gene': expected one of AA, Aa, aa"):
        predictor.predict({"body": [["aA", "2"]]})


def test_handwritten_as_shuffled_tables_gives_the_mat_files_answers(shared_data, tmp_path):
    mat, folder = tmp_path / "fifth.mat", tmp_path / "tables"
    whole = scipy.io.loadmat(shared_data / "handwritten.mat")
    views = np.fromiter((values[::5] for values in whole["X"].ravel()), object)
    fifth = {"X": views, "Y": whole["Y"].ravel()[::5]}
    scipy.io.savemat(mat, fifth)
    ids = save_as_tables(fifth, folder)
    answers = []
    for data in (mat, folder):
        run("train", data, "--out", tmp_path / f"{data.stem}-model")
        answers.append(predictions(tmp_path / f"{data.stem}-model", data))
    assert [row["id"] for row in answers[1]] == ids
    from_mat, from_tables = ([row["probabilities"] for row in rows] for rows in answers)
    np.testing.assert_allclose(from_tables, from_mat, atol=1e-3)
