"""Signals and sounds with the defaults, beside aeon's MiniRocket in the same run.

python -m benchmarks.recordings DATA_FOLDER [--parts sensors digits archive speed] [--write-docs]
"""

import argparse
import json
import tempfile
import time
import warnings
import zipfile
from functools import partial
from pathlib import Path
from statistics import median

import aeon
import httpx
import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier
from aeon.transformations.collection.convolution_based import MiniRocket
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.preprocessing import StandardScaler

from benchmarks.markdown import table
from benchmarks.page import rewrite
from benchmarks.stored import kept
from tests.support.server import serving
from viewfuse.batch import Batch
from viewfuse.data import ReadOptions, read_dataset
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse_evaluation.damage import faults, recordings
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

RESULTS, PAGE = Path("benchmarks/results/recordings"), Path("docs/benchmarks/recordings.md")
ARCHIVE = Path(aeon.__file__).parent / "datasets" / "data"
SETS = ("ACSF1", "ArrowHead", "BasicMotions", "Covid3Month_disc", "GunPoint", "ItalyPowerDemand")
SETS += ("JapaneseVowels", "OSULeaf", "PickupGestureWiimoteZ", "UnitTest")
FAULTS = {
    "A unit is flat": faults.FAULTS["silence"],
    "A unit is clipped": faults.of_recordings(recordings.clipped),
    "A unit is in a wrong unit": faults.wrong_unit,
    "One flat channel": faults.FAULTS["flat_channel"],
    "One clipped channel": faults.FAULTS["clipped_channel"],
    "One noisy channel": faults.FAULTS["noisy_channel"],
    "Two axes swapped": faults.FAULTS["swapped_axes"],
}
SOUND_MODELS = {
    "MGP": {},
    "ETP": {"method": "etp"},
    "MGP, `tcn`": {"encoders": {"views": {"clip": "tcn"}}},
    "MGP, `openai/whisper-tiny`": {"encoders": {"views": {"clip": "openai/whisper-tiny"}}},
}
COLUMNS = {"Accuracy %": "accuracy", "NLL": "nll", "`ood` %": "ood", "Coverage %": "coverage"}


def fit(rows, **settings):
    return train(rows, parse_settings(settings), device="cpu")


def scores(probabilities, classes, labels):
    truth = probabilities[np.asarray(classes) == labels[:, None]]
    accuracy = np.mean(np.asarray(classes)[probabilities.argmax(1)] == labels)
    return {"accuracy": 100 * accuracy, "nll": float(-np.log(truth.clip(1e-12)).mean())}


def try_ours(training, test, settings, with_faults=False):
    predictor = fit(training, **settings).predictor(threads=1)
    batch = predictor.decoder.from_views({name: view.values for name, view in test.views.items()})
    found = predictor.predict_batch(batch)
    covered = found.prediction_set[np.asarray(found.classes) == test.labels[:, None]]
    result = scores(found.probabilities, found.classes, test.labels)
    result |= {"ood": 100 * found.ood.mean(), "coverage": 100 * covered.mean()}
    for name, fault in FAULTS.items() if with_faults else ():
        faulty = fault(predictor.manifest.views, batch, np.random.default_rng(0))
        own = predictor.predict_batch(Batch(faulty.batch.inputs, batch.present))
        result[f"{name}, named"] = 100 * (own.view_ood | own.view_conflict)[faulty.broken].mean()
        result[f"{name}, accuracy"] = 100 * np.mean(own.label == test.labels)
    return result


def as_array(rows, steps):
    """All views as the channels of one array, padded with zeros as aeon's `Padder` does."""
    each = (np.vstack(row) for row in zip(*(v.values for v in rows.views.values()), strict=True))
    return np.stack([np.pad(x, ((0, 0), (0, steps - x.shape[1]))) for x in each]).astype("f4")


def try_minirocket(training, test):
    steps = max(
        x.shape[1] for own in (training, test) for v in own.views.values() for x in v.values
    )
    rocket, scaler = MiniRocket(random_state=0), StandardScaler()
    known = scaler.fit_transform(rocket.fit_transform(as_array(training, steps)))
    asked = scaler.transform(rocket.transform(as_array(test, steps)))
    ridge = RidgeClassifierCV(alphas=np.logspace(-3, 3, 10)).fit(known, training.labels)
    logistic = LogisticRegression(max_iter=1000).fit(known, training.labels)
    found = scores(logistic.predict_proba(asked), logistic.classes_, test.labels)
    return found | {"ridge": 100 * ridge.score(asked, test.labels)}


def mean_of(name, runs, fresh):
    found = [kept(RESULTS / f"{name}-{n}.json", {}, run, fresh) for n, run in enumerate(runs)]
    return {key: np.mean([own[key] for own in found]) for key in found[0] if key != "inputs"}


def cells(result, keys):
    return [format(result[k], ".3f" if k == "nll" else ".1f") if k in result else "–" for k in keys]


def rotations(data):
    rows = read_dataset(data / "dsads_raw.npz", ReadOptions(group="subject"))
    pair = np.unique(rows.groups, return_inverse=True)[1] // 2
    return [(rows.take(pair != held), rows.take(pair == held)) for held in range(4)]


def sensors(data, fresh):
    splits, found = rotations(data), {}
    for method in ("mgp", "etp"):
        runs = [partial(try_ours, *split, {"method": method}, True) for split in splits]
        found[method.upper()] = mean_of(f"dsads-{method}", runs, fresh)
    rival = mean_of("dsads-minirocket", [partial(try_minirocket, *s) for s in splits], fresh)
    rivals = {"MiniRocket, ridge": {"accuracy": rival["ridge"]}, "MiniRocket, logistic": rival}
    lines = [[name, *cells(own, COLUMNS.values())] for name, own in (found | rivals).items()]
    by_fault = [
        [n, *(c for own in found.values() for c in cells(own, (f"{n}, named", f"{n}, accuracy")))]
        for n in FAULTS
    ]
    header = ["Fault", "MGP: named %", "Accuracy %", "ETP: named %", "Accuracy %"]
    return table(["Model", *COLUMNS], lines) + "\n\n" + table(header, by_fault)


def digits(data, fresh):
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(data / "spoken_digits.zip").extractall(folder)
        rows = read_dataset(Path(folder, "clips.csv"), ReadOptions(group="speaker"))
        early = np.array([int(name[-1]) < 3 for name in rows.ids])
        plain = Dataset(rows.views, rows.labels)
        speakers = [rows.groups == speaker for speaker in np.unique(rows.groups)]
        lines = []
        for number, (name, own) in enumerate(SOUND_MODELS.items()):
            takes = [partial(try_ours, plain.take(~early), plain.take(early), own)]
            new = [partial(try_ours, rows.take(~held), rows.take(held), own) for held in speakers]
            lines.append(
                [name, *cells(mean_of(f"takes{number}", takes, fresh), ("accuracy", "nll"))]
            )
            lines[-1] += cells(mean_of(f"speakers{number}", new, fresh), COLUMNS.values())
    header = [
        "Model",
        "New takes: accuracy %",
        "NLL",
        "New speaker: accuracy %",
        *list(COLUMNS)[1:],
    ]
    return table(header, lines)


def archive(data, fresh):
    found = {}
    for name in SETS:
        files = (ARCHIVE / name / f"{name}_{part}.ts" for part in ("TRAIN", "TEST"))
        split = list(map(read_dataset, files))
        ours = mean_of(f"{name}-mgp", [partial(try_ours, *split, {})], fresh)
        rival = mean_of(f"{name}-minirocket", [partial(try_minirocket, *split)], fresh)
        found[name] = [
            ours["accuracy"],
            rival["ridge"],
            rival["accuracy"],
            ours["nll"],
            rival["nll"],
        ]
    found["Mean"] = np.mean(list(found.values()), axis=0)
    forms = (".1f", ".1f", ".1f", ".3f", ".3f")
    header = ["Set", "Accuracy %: MGP", "Ridge", "Logistic", "NLL: MGP", "Logistic"]
    return table(header, [[name, *map(format, own, forms)] for name, own in found.items()])


def speed(data, fresh):
    training, test = rotations(data)[0]
    array, random = as_array(training, 125), np.random.default_rng(0)
    tiny = Dataset({"x": ViewData(random.normal(size=(60, 3)))}, np.arange(60) % 2)
    work = {
        "fixed": lambda: fit(tiny),
        "ours": lambda: fit(training),
        "rival": lambda: MiniRocketClassifier(random_state=0).fit(array, training.labels),
    }
    models = {name: run() for name, run in work.items()}  # numba compiles, and torch warms up.
    seconds = medians(work, 3, time.process_time)
    row = {name: view.values[0].astype(str).astype(float) for name, view in test.views.items()}
    body = json.dumps({"instances": [{name: own.tolist() for name, own in row.items()}]})
    with tempfile.TemporaryDirectory() as folder:
        models["ours"].save(Path(folder, "dsads"))
        with serving(folder) as server, httpx.Client(base_url=server.url) as client:
            asks = {
                "ours": lambda: client.post(
                    "/v1/models/dsads:predict", content=body
                ).raise_for_status(),
                "rival": lambda: models["rival"].predict(array[:1]),
            }
            latency = medians(asks, 300, time.perf_counter)
    pairs = {
        f"Training, CPU s beyond a fixed {seconds['fixed']:.1f}": (
            seconds["ours"] - seconds["fixed"],
            seconds["rival"],
        ),
        "One row, ms": (1000 * latency["ours"], 1000 * latency["rival"]),
    }
    lines = [[name, f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}"] for name, (a, b) in pairs.items()]
    return table(["Median", "MGP", "MiniRocket", "Ratio"], lines)


def medians(work, repeats, clock):
    """The contenders take turns, so that a change in the machine's speed meets them all."""
    times = {name: [] for name in work}
    for _ in range(repeats):
        for name, run in work.items():
            start = clock()
            run()
            times[name].append(clock() - start)
    return {name: median(own) for name, own in times.items()}


def main():
    parts = {part.__name__: part for part in (sensors, digits, archive, speed)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--fresh", action="store_true", help="ignore stored results")
    parser.add_argument("--write-docs", action="store_true", help="put the tables into the page")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        print(text := parts[name](options.data, options.fresh), end="\n\n", flush=True)
        if options.write_docs:
            rewrite(PAGE, {name: text})


if __name__ == "__main__":
    main()
