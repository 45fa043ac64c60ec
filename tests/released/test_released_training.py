"""The manual's programs that train, on fewer rows than it shows."""

import json
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score

from tests.released.running import run, serve
from viewfuse import Predictions, Predictor
from viewfuse_training import ETPClassifier, MGPClassifier, Views

# So few rows make training warn that its rates are rough.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EVERY_SETTING = """
method = "mgp"
seed = 0
ood_rate = 0.1
conflict_rate = 0.1
coverage = 0.9
sample_rows = 8192
keep_state = true

[mgp]
fitter = "closed_form"
basis_points = 1000
variance_points = 192
draws = 64

[mgp.paper]
alpha_epsilon = 1e-7
beta = 1
inducing_points = 200
epochs = 200
batch_size = 200
learning_rate = 0.1
final_learning_rate = 1e-4
lengthscale = 1.0
fusion = "product"

[etp]
epochs = 30
batch_rows = 128
learning_rate = 0.004
weight_decay = 0.1
hidden = 32
memory_cells = 20
kl_weight = 0.3
draws = 32

[encoders]
image_size = 32
max_tokens = 128
shift = 0
mirror = false
epochs = 12
"""


@pytest.fixture
def birds(tmp_path, monkeypatch):
    """Three species that every view tells apart, with every.toml in the working folder."""
    monkeypatch.chdir(tmp_path)
    Path("every.toml").write_text(EVERY_SETTING)
    random, kind = np.random.default_rng(0), np.arange(90) % 3
    columns = ["mfcc_1", "mfcc_2", "mass"]
    table = pd.DataFrame(random.normal(4 * kind[:, None], 1, (90, 3)).round(3), columns=columns)
    table["colour"] = np.array(["grey", "white", "brown"])[kind]
    table["label"] = np.array(["gull", "tern", "wren"])[kind]
    table["id"] = [f"s{row:02}" for row in range(90)]
    return table


def manifest_of(artifact):
    return json.loads(Path(artifact, "manifest.json").read_text())


def test_a_folder_of_tables_trains_predicts_and_is_served(birds):
    Path("birds").mkdir()
    birds[["id", "label"]].to_csv("birds/labels.csv", index=False)
    birds[["id", "mfcc_1", "mfcc_2"]][::-1].to_csv("birds/song.csv", index=False)
    birds[["id", "mass", "colour"]][:80].to_csv("birds/body.csv", index=False)

    run("train birds --out artifacts/birds --seed 1 --config every.toml --device cpu")
    run("predict artifacts/birds birds --out answers.csv")

    answers = pd.read_csv("answers.csv")
    assert answers["id"].tolist() == birds["id"].tolist()
    assert (answers["label"] == birds["label"]).mean() > 0.9
    assert {"probabilities.wren", "views.song.ood"} <= set(answers)
    manifest = manifest_of("artifacts/birds")
    assert (manifest["seed"], manifest["settings"]["mgp"]["basis_points"]) == (1, 1000)

    with serve("artifacts") as url:
        known, unknown = (
            httpx.post(f"{url}/v1/models/birds:predict", json={"instances": [{"body": body}]})
            for body in ([8, "brown"], [8, "teal"])
        )
    assert known.json()["predictions"][0]["label"] == "wren"
    assert (unknown.status_code, unknown.json()["code"]) == (422, "unknown_category")


def test_a_wide_table_trains_by_patterns(birds):
    birds.rename(columns={"label": "species", "id": "ring"}).to_csv("birds.csv", index=False)
    run(
        "train birds.csv --label species --id ring --view audio='mfcc_*' --view body=mass,colour "
        "--out artifacts/birds --method etp --no-state --config every.toml"
    )
    answer = Predictor.load("artifacts/birds").predict({"audio": [[0, 0]], "body": [[0, "grey"]]})
    assert answer.label[0] == "gull"
    assert answer.variance_parts.shape == (1, 3)


def test_an_estimator_is_fitted_saved_and_updated(digits):
    names = ("profiles", "zones")
    views = {name: digits[f"{name}_train"][:200] for name in names}
    held_out = {name: digits[f"{name}_test"] for name in names}
    model = MGPClassifier(coverage=0.99).fit(views, digits["label_train"][:200])
    model.save("artifacts/two-views")

    assert model.classes_.tolist() == list(range(10))
    assert model.score(held_out, digits["label_test"]) > 0.7
    assert model.predict_proba(held_out).shape == (len(digits["label_test"]), 10)
    assert isinstance(model.predict_full(held_out), Predictions)
    loaded = Predictor.load("artifacts/two-views")
    assert (loaded.predict(held_out).label == model.predict(held_out)).all()

    np.savez("new-rows.npz", **{name: digits[f"{name}_test"][:50] for name in (*names, "label")})
    run("update artifacts/two-views new-rows.npz --out artifacts/two-views")
    assert manifest_of("artifacts/two-views")["parent"] == loaded.version


def test_model_selection_takes_views(birds):
    views = Views({"song": birds[["mfcc_1", "mfcc_2"]].to_numpy(), "body": birds[["mass"]]})
    assert cross_val_score(MGPClassifier(), views, birds["label"], cv=2).min() > 0.8


def test_an_estimator_takes_every_argument_and_a_list_of_views(birds):
    settings = {"etp": {"hidden": 32}, "encoders": {"views": {"view1": "mlp"}}}
    model = ETPClassifier(
        ood_rate=0.1,
        conflict_rate=0.1,
        coverage=0.9,
        random_state=1,
        device="cpu",
        settings=settings,
    )
    views = [birds[["mfcc_1", "mfcc_2"]].to_numpy(), birds[["mass"]].to_numpy()]
    assert model.fit(views, birds["label"]).score(views, birds["label"]) > 0.8


def test_the_papers_fitter_takes_a_wide_frame(birds):
    table = birds[["mfcc_1", "mfcc_2", "mass"]].set_axis(["song.a", "song.b", "body.mass"], axis=1)
    paper = {"epochs": 30, "inducing_points": 20, "fusion": "entropy"}
    model = MGPClassifier(settings={"mgp": {"fitter": "paper", "paper": paper}})
    assert model.fit(table, birds["label"]).score(table, birds["label"]) > 0.8


def test_images_and_texts_train():
    digits = load_digits(n_class=3)
    images, labels = digits.images / 16, digits.target
    notes = [f"an {'odd' if digit % 2 else 'even'} digit" for digit in labels]
    encoders = {"views": {"scan": "lenet5", "note": "lstm"}, "epochs": 10}
    model = MGPClassifier(settings={"encoders": encoders})
    model.fit({"scan": images[:100], "note": notes[:100]}, labels[:100])
    assert model.score({"scan": images[100:], "note": notes[100:]}, labels[100:]) > 0.6
