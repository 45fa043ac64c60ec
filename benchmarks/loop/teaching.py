"""Three activities that the model has never seen come up in traffic, and 60 rows get a label."""

from dataclasses import replace

import numpy as np

from benchmarks.markdown import table
from benchmarks.real_data.models import predict
from tests.service.store.asking import Asker
from tests.support.command import viewfuse
from tests.support.server import serving
from viewfuse.data import ReadOptions, read_dataset

SEEDS, LABELS, PAGE = 5, 60, 10
NEW_CLASSES, NEW_IN_TRAFFIC, TRAFFIC, TRAINING = 3, 20, 1000, 1200
COLUMNS = ("Labels of the three", "The three right %", "Others right %", "`ood` on others %")
COLUMNS += ("Coverage of others %",)


def split(labels, seed):
    """The rows for training and for traffic, and the further rows of old and of new classes."""
    random = np.random.default_rng(seed)
    unseen = random.choice(np.unique(labels), NEW_CLASSES, replace=False)
    old = random.permutation(np.flatnonzero(~np.isin(labels, unseen)))
    new = [random.permutation(np.flatnonzero(labels == label)) for label in unseen]
    end = TRAINING + TRAFFIC - NEW_CLASSES * NEW_IN_TRAFFIC
    traffic = np.concatenate([old[TRAINING:end], *(rows[:NEW_IN_TRAFFIC] for rows in new)])
    further = np.concatenate([rows[NEW_IN_TRAFFIC:] for rows in new])
    return old[:TRAINING], random.permutation(traffic), old[end:], further


def run(data, folder, seed):
    from viewfuse_training.pipeline import train, update
    from viewfuse_training.settings import Settings

    rows = read_dataset(data / "dsads.parquet", ReadOptions(ignore=("subject",)))
    training, traffic, others, further = split(rows.labels, seed)
    trained = train(rows.take(training), Settings(seed=seed), device="cpu")
    parent, store = trained.save(folder / "dsads"), f"sqlite:///{folder}/rows.db"
    with serving(parent.path, "--store", store) as server, Asker(server, "dsads") as asker:
        asker.predict(
            [
                {
                    "id": row,
                    **{name: view.values[row].tolist() for name, view in rows.views.items()},
                }
                for row in traffic.tolist()
            ]
        )
        flagged = [row["id"] for row in asker.rows(limit=500) if row["chance"] == 1]
        for _ in range(LABELS // PAGE):
            shown = [row["id"] for row in asker.page(limit=PAGE)["rows"]]
            labels = dict(zip(shown, rows.labels[shown].tolist(), strict=True))
            asker.label(labels, new_class=True).raise_for_status()
    viewfuse("labelled", store, "dsads", "--out", folder / "labelled.parquet", check=True)
    random, views = np.random.default_rng(seed), parent.manifest.views
    picked = rows.take(random.choice(flagged, LABELS, replace=False))
    lessons = {
        "None": None,
        "In the queue's order": read_dataset(
            folder / "labelled.parquet", purpose="update", views=views
        ),
        "At random among the flagged rows": replace(picked, sampled=np.zeros(LABELS, bool)),
        "At random among all traffic": rows.take(random.choice(traffic, LABELS, replace=False)),
    }
    found = {}
    for title, lesson in lessons.items():
        model = (update(parent, lesson, device="cpu") if lesson else trained).predictor(threads=1)
        new, old = predict(model, rows.take(further)), predict(model, rows.take(others))
        truth = np.array(model.classes) == rows.labels[others, None]
        found[title] = [
            np.isin(lesson.labels, rows.labels[further]).sum() if lesson else 0,
            100 * np.mean(new.label == rows.labels[further]),
            100 * np.mean(old.label == rows.labels[others]),
            100 * old.ood.mean(),
            100 * old.prediction_set[truth].mean(),
        ]
    return {title: list(map(float, figures)) for title, figures in found.items()}


def report(runs):
    def cells(title):
        figures = np.array([run[title] for run in runs]).T
        return [f"{row.mean():.1f} ({row.min():.0f} to {row.max():.0f})" for row in figures]

    return table([f"{LABELS} labels", *COLUMNS], [[title, *cells(title)] for title in runs[0]])
