"""python -m tests.formats.record: store artifacts of a new format, with their answers."""

import json
import tempfile
from base64 import b64encode
from pathlib import Path

import numpy as np
import pandas as pd

from tests.support.recordings import recorded, values_of
from tests.support.schema import categories
from tests.support.synthetic import CLASSES, blobs
from viewfuse.artifact.manifest import FORMAT
from viewfuse.data import read_dataset
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

SETTINGS = {
    # With fewer sample rows than rows, the state holds sums as well.
    "mgp": {"sample_rows": 200, "max_error": 0.1, "mgp": {"basis_points": 40}},
    "etp": {
        "method": "etp",
        "etp": {"hidden": 8, "draws": 4, "epochs": 20},
        "encoders": {"views": {"note": "lstm"}},  # The table of `tfidf` has megabytes.
    },
}


def rows(method, count, seed):
    """Between them, the two methods have vectors, categories, images and text."""
    data, random = blobs(count, seed=seed, classes=(*CLASSES, "auk")), np.random.default_rng(seed)
    views = dict(data.views)
    if method == "mgp":
        values = np.column_stack([views["sound"].values, random.integers(2, size=count)])
        names = ("pitch", "tempo", "length", "hour")
        views["sound"] = ViewData(values, features=names, columns=categories({3: ("dawn", "dusk")}))
    else:
        pixels = np.tile(views.pop("image").values[:, None], (1, 8, 1)) * 30 + 128
        views["photo"] = ViewData(pixels.clip(0, 255).astype(np.uint8), "image")
        notes = [f"perhaps a {random.choice([label, 'bird'])}" for label in data.labels]
        views["note"] = ViewData(np.array(notes, dtype=object), "text")
    return Dataset(views, data.labels)


def instances_of(dataset):
    instances = [{} for _ in range(len(dataset))]
    for name, view in dataset.views.items():
        values = view.values.round(3) if view.kind == "vector" else view.values
        for instance, value in zip(instances, values.tolist(), strict=True):
            for column, known in view.categories.items():
                value[column] = known[int(value[column])]
            instance[name] = value
    return instances


def orders(count, seed):
    """A table with every kind of column, emptiness that tells, and booleans as labels."""
    random = np.random.default_rng(seed)
    placed = pd.Timestamp("2024-01-01", tz="Europe/Oslo") + pd.to_timedelta(
        random.integers(24 * 400, size=count), "h"
    )
    price, unpriced = random.integers(10, 99, count), random.random(count) < 0.2
    return pd.DataFrame(
        {
            "id": [f"o{seed}-{row}" for row in range(count)],
            "order.placed": placed,
            "order.price": [None if no else f"${p}" for p, no in zip(price, unpriced, strict=True)],
            "visit.length": pd.to_timedelta(random.integers(600, size=count), "s"),
            "visit.device": random.choice(["phone", "desk"], count),
            "label": unpriced | (placed.dayofweek > 4),
        }
    )


def record_table(folder):
    with tempfile.TemporaryDirectory() as scratch:
        orders(400, seed=0).to_parquet(f"{scratch}/orders.parquet")
        data = read_dataset(f"{scratch}/orders.parquet")
    trained = train(data, parse_settings(SETTINGS["mgp"]), device="cpu")
    trained.save(folder / "table")
    instances = json.loads(orders(8, seed=1).to_json(orient="records", date_format="iso"))
    instances += [instances[0] | own for own in ({"visit.device": "tv"}, {"order.placed": None})]
    records = trained.predictor().predict(instances).to_records()
    text = json.dumps({"instances": instances, "predictions": records})
    (folder / "table.json").write_text(text + "\n")


def record_recordings(folder):
    trained = train(recorded(36), parse_settings({"keep_state": False}), device="cpu")
    trained.save(folder / "recordings")
    instances = [
        {"motion": motion.tolist(), "clip": {"b64": b64encode(clip).decode()}}
        for motion, clip in zip(*values_of(recorded(3, seed=1)).values(), strict=True)
    ]
    records = trained.predictor().predict(instances).to_records()
    text = json.dumps({"instances": instances, "predictions": records})
    (folder / "recordings.json").write_text(text + "\n")


if __name__ == "__main__":
    folder = Path(__file__).parent / str(FORMAT)
    folder.mkdir()
    record_table(folder)
    record_recordings(folder)
    for method, fields in SETTINGS.items():
        data = rows(method, 400, seed=0)
        data.views["caption"].values[::50, 0] = -9999  # So that a feature is compressed.
        trained = train(data.take(data.labels != "auk"), parse_settings(fields), device="cpu")
        trained.save(folder / method)
        first, second, *instances = instances_of(rows(method, 6, seed=1))
        instances += [{"sound": first["sound"]}, second | {"caption": [40, -40, 40, -40, 40]}]
        predictor = trained.predictor()
        records = predictor.predict_batch(predictor.decoder.from_instances(instances)).to_records()
        text = json.dumps({"instances": instances, "predictions": records})
        (folder / f"{method}.json").write_text(text + "\n")
