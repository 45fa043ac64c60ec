"""Whether explanations find what matters, agree with shap, and what they cost.

python -m benchmarks.explanations DATA_FOLDER [--rows 100]
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks.markdown import table
from benchmarks.real_data.models import decode
from benchmarks.stored import kept
from viewfuse import Predictor
from viewfuse.batch import Batch
from viewfuse.data import read_dataset
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.explain.explainer import class_prior

RESULTS = Path("benchmarks/results/explanations")
SETS = {"Handwritten": "handwritten.mat", "Adult": "adult.csv"}
RULES = {
    "Each is shifted by ±1.5 with the class": (None, [3, 31]),
    "The class is the sign of their sum": (np.add, [3, 31]),
    "The class is the sign of their product": (np.multiply, [3, 31]),
    "The same, with both in one view": (np.multiply, [3, 11]),
}
HEADERS = {
    "planted": ["The planted pair", "Accuracy", "One is first", "They are the first two"],
    "replaced": [
        "Set",
        "New value",
        "Five random",
        "The first five",
        "The first five for the label",
    ],
    "shap": ["Set", "Largest gap to shap", "Largest gap in the sum"],
    "cost": ["Set", "Explained, ms", "Predicted, µs", "Ratio"],
}
REPLACED, RANDOM_DRAWS, TIMED_TURNS = 5, 20, 3


def split(rows):
    index = np.arange(len(rows))
    parts = train_test_split(index, test_size=0.2, random_state=0, stratify=rows.labels)
    return [rows.take(part) for part in parts]


def trained(name, rows):
    """The default model, which is kept for the next run."""
    if not (RESULTS / name).exists():
        from viewfuse_training.pipeline import train

        train(rows, device="cpu").save(RESULTS / name)
    return Predictor.load(RESULTS / name, device="cpu", threads=1)


def explain(predictor, batch, top=10):
    return list(predictor.explainer.explain(predictor.run, batch, top))


def planted(rule, pair):
    """Three views of 20 standard normal features, of which two tell the class."""
    random = np.random.default_rng(0)
    values = random.normal(size=(1000, 60))
    if rule is None:
        labels = random.integers(2, size=len(values))
        values[:, pair] += 3 * labels[:, None] - 1.5
    else:
        labels = (rule(*values[:, pair].T) > 0).astype(int)
    return Dataset(
        dict(zip("abc", map(ViewData, np.split(values, 3, axis=1)), strict=True)), labels
    )


def find_pair(number, title):
    rule, pair = RULES[title]
    names = {("abc"[column // 20], str(column % 20)) for column in pair}
    training, test = split(planted(rule, pair))
    predictor = trained(f"planted{number}", training)
    found = explain(predictor, decode(predictor, test), top=2)
    firsts = [[(f["view"], f["feature"]) in names for f in row["features"]] for row in found]
    right = [row["label"] for row in found] == test.labels
    shares = (right, [row[0] for row in firsts], [all(row) for row in firsts])
    return {"planted": [[title, *(f"{np.mean(share):.1%}" for share in shares)]]}


def against_shap(predictor, batch, found):
    """The largest gaps: to shap's exact values, and between the shares' sum and the evidence."""
    import shap

    gaps, views = [], len(batch.inputs)
    for index, row in enumerate(found):
        label = predictor.classes.index(row["label"])
        prior = class_prior(predictor.manifest)[label]

        def odds(masks, index=index, label=label, prior=prior):
            present = (masks > 0.5) & batch.present[index]
            copies = batch.take(np.full(len(masks), index))
            inputs = tuple(
                v * kept[:, None] for v, kept in zip(copies.inputs, present.T, strict=True)
            )
            p = predictor.run(Batch(inputs, present))["probabilities"].astype(float)
            ratio = p[:, label] / np.delete(p, label, axis=1).sum(axis=1)
            return np.log(np.where(present.any(axis=1), ratio, prior / (1 - prior)))

        explainer = shap.KernelExplainer(odds, np.zeros((1, views)))
        theirs = explainer.shap_values(np.ones(views), l1_reg=False)
        ours = np.array(list(row["views"].values()))
        evidence = odds(np.ones((1, views)))[0] - np.log(prior / (1 - prior))
        gaps.append((np.abs(ours - theirs).max(), abs(ours.sum() - evidence)))
    return [f"{gap:.0e}" for gap in np.max(gaps, axis=0)]


def falls(predictor, batch, found, stand_ins):
    """The mean fall of the label's probability when five cells get their `stand_ins`."""
    specs, random = predictor.manifest.views, np.random.default_rng(0)
    names = [(s.name, f) for s in specs for f in s.features or map(str, range(s.width))]
    values, rows = np.hstack(batch.inputs), np.arange(len(batch))
    labels = [predictor.classes.index(row["label"]) for row in found]

    def chance(columns):
        changed = values.copy()
        for row, own in enumerate(columns):
            changed[row, own] = stand_ins[row, own]
        inputs = np.split(changed, np.cumsum([s.width for s in specs])[:-1], axis=1)
        copies = Batch(tuple(map(np.ascontiguousarray, inputs)), batch.present)
        return predictor.run(copies)["probabilities"][rows, labels].mean(dtype=float)

    def first(wanted):
        listed = ([f for f in row["features"] if wanted(f)][:REPLACED] for row in found)
        return [[names.index((f["view"], f["feature"])) for f in row] for row in listed]

    whole = chance([])
    drawn = ([random.permutation(len(names))[:REPLACED] for _ in rows] for _ in range(RANDOM_DRAWS))
    by_chance = whole - np.mean([chance(columns) for columns in drawn])
    tops = [whole - chance(first(wanted)) for wanted in (bool, lambda f: f["effect"] > 0)]
    ratios = [f" ({top / by_chance:.1f}×)" if by_chance > 0 else "" for top in tops]
    return [f"{by_chance:.5f}", *map("{:.5f}{}".format, tops, ratios)]


def cost(predictor, batch):
    """CPU time for a row, in turns: explained, and predicted in batches of 256."""
    many, few, turns = batch.take(np.arange(4096) % len(batch)), batch.take(slice(20)), []
    for _ in range(TIMED_TURNS):
        start = time.process_time()
        predictor.predict_batch(many)
        middle = time.process_time()
        explain(predictor, few)
        turns.append(((time.process_time() - middle) / len(few), (middle - start) / len(many)))
    explained, predicted = np.median(turns, axis=0)
    return [f"{explained * 1e3:.1f}", f"{predicted * 1e6:.1f}", f"{explained / predicted:,.0f}"]


def public_set(folder, title, rows):
    training, test = split(read_dataset(folder / SETS[title]))
    predictor = trained(title.lower(), training)
    batch = decode(predictor, test.take(slice(rows)))
    found = explain(predictor, batch, top=50)
    typical = np.hstack([spec.fill for spec in predictor.manifest.views])
    others = np.hstack(decode(predictor, training.take(slice(len(batch)))).inputs)
    stand_ins = {"The median": np.tile(typical, (len(batch), 1)), "A training row's": others}
    return {
        "replaced": [[title, n, *falls(predictor, batch, found, v)] for n, v in stand_ins.items()],
        "shap": [[title, *against_shap(predictor, batch, found)]],
        "cost": [[title, *cost(predictor, batch)]],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=100, help="test rows of each public set")
    options = parser.parse_args()
    work = {title: partial(public_set, options.data, title, options.rows) for title in SETS}
    work |= {f"rule{n}": partial(find_pair, n, title) for n, title in enumerate(RULES)}
    results = [kept(RESULTS / f"{name}.json", options.rows, run) for name, run in work.items()]
    for name, header in HEADERS.items():
        print(table(header, [row for found in results for row in found.get(name, ())]), end="\n\n")


if __name__ == "__main__":
    main()
