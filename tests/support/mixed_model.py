"""One small model with every kind of view, and names that would break a careless page."""

import shutil

import numpy as np

from tests.support.schema import categories
from viewfuse.data.dataset import Dataset, ViewData

NAME = "a <b>#1 & 50%"
TABLE = "<img src=x onerror=alert(1)>"
CLASSES = ("<script>alert(2)</script>", "constructor", "é" * 70)
FEATURES = ("mass", "<i>colour</i>", "span")
COLOURS = ("<u>blue</u>", "green", 'red, "deep"')
WORDS = ("sea cliff fish", "hedge seed song", "night mouse barn")


def mixed_views(rows, seed):
    """What `Predictor.predict` takes, and each row's position in `CLASSES`."""
    random, index = np.random.default_rng(seed), np.arange(rows) % 3
    numbers = (3 * index[:, None] + random.normal(size=(rows, 2))).tolist()
    photos = random.integers(0, 80, (rows, 8, 8, 3), dtype=np.uint8)
    photos[np.arange(rows), :, :, index] += 150
    return {
        TABLE: [[a, COLOURS[i], b] for (a, b), i in zip(numbers, index, strict=True)],
        "__proto__": index[:, None] + random.normal(size=(rows, 30)),
        "photo": photos,
        "note": [" ".join(random.choice(WORDS[i].split(), 4)) for i in index],
    }, index


def _train(folder):
    from viewfuse_training.pipeline import train
    from viewfuse_training.settings import parse_settings

    views, index = mixed_views(45, seed=0)
    table = np.array([[a, COLOURS.index(colour), b] for a, colour, b in views[TABLE]])
    data = {
        TABLE: ViewData(table, features=FEATURES, columns=categories({1: COLOURS})),
        "__proto__": ViewData(views["__proto__"]),
        "photo": ViewData(views["photo"], kind="image"),
        "note": ViewData(np.array(views["note"], dtype=object), kind="text"),
    }
    settings = parse_settings({"encoders": {"epochs": 3, "max_tokens": 16}})
    train(Dataset(data, np.asarray(CLASSES)[index]), settings, device="cpu").save(folder)


def served_folder(tmp_path_factory, mgp_artifact, etp_artifact):
    """A folder with the models `NAME`, "blobs" and "blobs-etp"."""
    folder = tmp_path_factory.mktemp("served")
    mixed = tmp_path_factory.getbasetemp() / "mixed-model"
    if not mixed.exists():
        _train(mixed)
    shutil.copytree(mixed, folder / NAME)
    shutil.copytree(mgp_artifact, folder / "blobs")
    shutil.copytree(etp_artifact, folder / "blobs-etp")
    return folder
