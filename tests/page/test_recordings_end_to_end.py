"""A signal and a sound, from training through every door to the pages and an update."""

import base64
import json

import httpx
import numpy as np
import pandas as pd
import pytest
import tritonclient.http as triton

from tests.support.command import run
from tests.support.recordings import recorded, values_of
from tests.support.server import serving, wait_until
from viewfuse import Predictor
from viewfuse.client import Client
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.source import Source
from viewfuse.data.sources.python import dataset_from_python
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.views.signal import SignalView
from viewfuse_evaluation.assess import assess
from viewfuse_service.v1.paste import parse
from viewfuse_training import ETPClassifier
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

TEST = recorded(60, seed=1)
VIEWS = values_of(TEST)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    train(recorded(150), device="cpu").save(folder / "swing")
    return folder


@pytest.fixture(scope="module")
def predictor(folder):
    return Predictor.load(folder / "swing", device="cpu", threads=1)


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "--store", f"sqlite:///{folder}/rows.db", "--capture-share", 1) as server:
        yield server


def instance(row):
    return {
        "motion": VIEWS["motion"][row].tolist(),
        "clip": {"b64": base64.b64encode(VIEWS["clip"][row]).decode()},
    }


def test_each_view_alone_tells_the_class_with_both_methods(predictor):
    etp = ETPClassifier(device="cpu", settings={"etp": {"epochs": 20}})
    etp.fit(values_of(recorded(60)), recorded(60).labels)
    for name, values in VIEWS.items():
        assert (predictor.predict({name: values}).label == TEST.labels).all()
        assert (etp.predict({name: values}) == TEST.labels).all()


@pytest.mark.parametrize("method", ["mgp", "etp"])
def test_a_network_is_trained_from_scratch(method):
    keys = {"encoders": {"views": {"motion": "tcn", "clip": "tcn"}, "epochs": 15}}
    settings = parse_settings(keys | {"method": method, "etp": {"epochs": 25}})
    model = train(recorded(60), settings, device="cpu").predictor()
    for name, values in VIEWS.items():
        assert np.mean(model.predict({name: values}).label == TEST.labels) > 0.9


def test_lost_samples_are_reported_and_keep_the_label(predictor):
    random = np.random.default_rng(0)
    holed = [np.where(random.random(own.shape) < 0.1, np.nan, own) for own in VIEWS["motion"]]
    found = predictor.predict({"motion": holed})
    assert (found.label == TEST.labels).all()
    assert set(found.filled) == {("motion",)}


def test_evaluate_names_broken_sensors(predictor):
    found = assess(predictor, Source.of(TEST)).protocols.faults
    assert {"noisy_channel", "swapped_axes"} <= found.keys()
    for name in ("silence", "flat_channel", "clipped_channel", "wrong_unit", "stuck_at_zero"):
        assert found[name].named >= 0.85, name
        assert found[name].accuracy >= found[name].undamaged_accuracy - 0.02, name


def test_explanations_find_the_channel_and_the_stretch_that_decide(predictor):
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    signals, starts = random.normal(size=(120, 2, 100)), 10 * random.integers(10, size=120)
    for row in np.flatnonzero(labels):
        signals[row, 1, starts[row] : starts[row] + 10] += 4
    model = train(dataset_from_python({"v": signals[20:]}, labels[20:]), device="cpu").predictor()
    found = [own["features"][0]["value"] for own in model.explain({"v": signals[1:20:2]})]
    assert found == [{"channel": 1, "start": at, "stop": at + 10} for at in starts[1:20:2]]
    (heard,) = predictor.explain({"clip": VIEWS["clip"][:1]})
    assert all(
        0 <= own["value"]["start"] < own["value"]["stop"] <= 0.3 for own in heard["features"]
    )


def test_every_door_gives_the_answer_of_the_row_alone(predictor, server, folder, tmp_path):
    views = {name: values[:3] for name, values in VIEWS.items()}
    alone = np.vstack([predictor.predict([instance(row)]).probabilities for row in range(3)])
    frame = pd.DataFrame(
        {"motion": [own.tolist() for own in views["motion"]], "clip": views["clip"]}
    )
    frame.to_parquet(tmp_path / "rows.parquet")
    run("predict", folder / "swing", tmp_path / "rows.parquet", "--out", tmp_path / "out.jsonl")
    padded = predictor.decoder.from_views(views).inputs[0][..., :70]
    inputs = [
        triton.InferInput("motion", [3, 3, 70], "FP64"),
        triton.InferInput("clip", [3], "BYTES"),
    ]
    (
        inputs[0].set_data_from_numpy(padded),
        inputs[1].set_data_from_numpy(np.array(views["clip"], object)),
    )
    with Client(server.url) as client, triton.InferenceServerClient(server.url[7:]) as other:
        answers = [
            predictor.predict(frame).probabilities,
            client.predict("swing", views).probabilities,
            client.predict("swing", views | {"motion": padded}).probabilities,
            client.predict("swing", frame).probabilities,
            client.predict(
                "swing", views | {"motion": [*map(pd.DataFrame, views["motion"])]}
            ).probabilities,
            other.infer("swing", inputs).as_numpy("probabilities"),
            [
                json.loads(line)["probabilities"]
                for line in (tmp_path / "out.jsonl").read_text().splitlines()
            ],
        ]
    for found in answers:
        np.testing.assert_allclose(found, alone, atol=1e-4)


def test_stored_rows_come_back_as_they_came_and_update_the_model(server, folder, tmp_path):
    url, rows = (
        f"{server.url}/v1/models/swing",
        [instance(row) | {"id": f"r{row}"} for row in range(6)],
    )
    httpx.post(f"{url}:predict", json={"instances": rows}).raise_for_status()
    labels = [{"id": f"r{row}", "label": TEST.labels[row]} for row in range(6)]
    wait_until(lambda: httpx.post(f"{url}:feedback", json={"labels": labels}).json()["stored"] == 6)
    run("labelled", f"sqlite:///{folder}/rows.db", "swing", "--out", out := tmp_path / "l.parquet")
    found = pd.read_parquet(out).sort_values("id")
    assert found["clip.sound"].tolist() == VIEWS["clip"][:6]
    np.testing.assert_array_equal(np.stack(found.motion.iloc[2]), VIEWS["motion"][2])
    run("update", folder / "swing", out, "--out", tmp_path / "next")
    updated = Predictor.load(tmp_path / "next", device="cpu")
    assert updated.manifest.figures["rows"] == 156
    assert (updated.predict(VIEWS).label == TEST.labels).all()


def test_calibrate_takes_recordings_and_predict_a_lone_file(folder, tmp_path):
    frame = pd.DataFrame(VIEWS | {"motion": [own.tolist() for own in VIEWS["motion"]]})
    frame.assign(label=TEST.labels).to_parquet(tmp_path / "site.parquet")
    run("calibrate", folder / "swing", tmp_path / "site.parquet", "--out", tmp_path / "site")
    assert Predictor.load(tmp_path / "site", device="cpu").manifest.calibration.rows == len(TEST)
    (tmp_path / "a.wav").write_bytes(VIEWS["clip"][1])
    run("predict", tmp_path / "site", tmp_path / "a.wav", "--out", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["label"] == TEST.labels[1]


def test_a_pasted_table_gives_a_view_its_own_channels_in_the_order_of_the_steps():
    spec = SignalView(
        name="gyro", width=8, channels=2, features=("x", "y"), columns_hold="channels"
    )
    body = {"view": "gyro", "text": "t,acc.x,acc.y,gyro.y,gyro.x\n10,1,2,3,4\n9,5,6,7,8\n"}
    found = parse(Decoder([spec], {}, ColumnRoles(steps="t")), json.dumps(body).encode())
    assert json.loads(found.body)["instance"] == {"gyro": [[8, 4], [7, 3]]}


def test_the_pages_plot_and_play_and_take_files(page, server, tmp_path):
    from playwright.sync_api import expect

    def shows_both():
        expect(page.get_by_role("img", name="Plot of motion").locator("path")).to_have_count(3)
        expect(page.get_by_role("img", name="Plot of clip").locator("path")).to_have_count(1)
        wait_until(lambda: page.locator("audio").evaluate("audio => audio.duration > 0.1"))

    page.goto(server.url)
    shows_both()
    for row in (0, 2):
        pd.DataFrame(VIEWS["motion"][row].T).add_prefix("c").to_csv(tmp_path / "a.csv", index=False)
        (clip := tmp_path / f"{row}.wav").write_bytes(VIEWS["clip"][row])
        page.get_by_label("Signal file for motion").set_input_files(tmp_path / "a.csv")
        page.get_by_label("Sound file for clip").set_input_files(clip)
        expect(page.locator(".outcome")).to_contain_text([f"says {TEST.labels[row]}"] * 2)
    page.get_by_label("Noise on clip").fill("1")
    expect(page.get_by_role("group", name="clip")).to_contain_text("unfamiliar")
    page.goto(f"{server.url}/review")
    shows_both()
