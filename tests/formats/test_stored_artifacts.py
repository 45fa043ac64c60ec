"""Artifacts of every released format open whole, and answer as they did. Never regenerate them."""

import json
from pathlib import Path

import pytest

from tests.formats.record import instances_of, rows
from viewfuse import Predictor
from viewfuse.artifact.manifest import FORMAT
from viewfuse.artifact.store import Artifact
from viewfuse_cli.summary import summary
from viewfuse_training.pipeline import update

HERE = Path(__file__).parent
STORED = [f"{number}/{method}" for number in range(1, FORMAT + 1) for method in ("mgp", "etp")]
STORED += [f"{n}/{name}" for n in range(3, FORMAT + 1) for name in ("table", "recordings")]


def answers(predictor, instances):
    return predictor.predict(instances).to_records()


def assert_same(found, expected, tolerance=1e-4):
    """Later releases may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_same(found[key], value, 1e-2 if key.endswith("_score") else tolerance)
    else:
        assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("name", STORED)
def test_it_answers_as_it_did(name):
    artifact = Artifact.open(HERE / name)
    assert all(artifact.read(role) for role in artifact.manifest.files)
    assert artifact.manifest.version in summary(artifact)
    stored = json.loads((HERE / f"{name}.json").read_text())
    found = answers(Predictor.load(HERE / name, device="cpu"), stored["instances"])
    for record, expected in zip(found, stored["predictions"], strict=True):
        assert_same(record, expected)


@pytest.mark.parametrize("name", ["1/mgp", "2/mgp"])
def test_a_graph_that_needs_every_cell_refers_a_row_that_lacks_one(name):
    predictor = Predictor.load(HERE / name, device="cpu")
    stored = json.loads((HERE / f"{name}.json").read_text())["instances"]
    row = next(row for row in stored if not predictor.predict([row]).refer[0])
    cells = dict(zip(predictor.manifest.views[-1].features, row["sound"], strict=True))
    found = predictor.predict(
        [row | {"sound": cells | own} for own in ({"hour": "noon"}, {"pitch": None})]
    )
    assert found.refer.all()
    assert found.filled == (("sound.hour",), ("sound.pitch",))


@pytest.mark.parametrize("name", [name for name in STORED if name.endswith("mgp")])
def test_its_state_can_be_updated(name):
    new, test = rows("mgp", 120, seed=2), rows("mgp", 200, seed=3)
    updated = update(Artifact.open(HERE / name), new.take(new.labels == "auk"), device="cpu")
    found = answers(updated.predictor(), instances_of(test))
    assert (
        sum(record["label"] == label for record, label in zip(found, test.labels, strict=True))
        > 185
    )
