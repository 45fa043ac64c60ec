"""The effect of α_ε, M and the number of draws on the paper's recipe, on CUB."""

from copy import deepcopy
from dataclasses import asdict

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import train_test_split

from benchmarks.accuracy import sets
from benchmarks.accuracy.methods import settings_of
from benchmarks.accuracy.trials import train_ours
from benchmarks.stored import kept
from viewfuse_evaluation.metrics import measure

SWEEPS = {
    "alpha_epsilon": ("α_ε", (1e-9, 1e-7, 1e-5, 1e-3, 1e-1)),
    "inducing_points": ("inducing points M", (5, 10, 25, 100, 200)),
    "draws": ("draws", (2, 10, 100, 1000)),
}
FIGURES = {"accuracy": "Accuracy", "nll": "NLL", "ece": "ECE"}


def draw(folder, options):
    """Half of the rows are held out, since a fifth is too few to show a trend."""
    rows = sets.load(options.data, "cub")
    index = np.arange(len(rows.labels))
    halves = train_test_split(index, test_size=0.5, random_state=0, stratify=rows.labels)
    training, held = map(rows.take, halves)
    base = settings_of("paper", "cub")

    def trial(key, value):
        settings = deepcopy(base)
        _holder(settings, key)[key] = value
        name = "base" if settings == base else f"{key}-{value:g}"

        def compute():
            predictor = train_ours(training, settings, seed=0).predictor(device="cpu", threads=1)
            return asdict(measure(predictor.run(held.batch()), held.labels))

        return kept(
            options.results / "sensitivity" / f"{name}.json", settings, compute, options.fresh
        )

    figure = Figure(figsize=(9, 6), layout="constrained")
    grid = figure.subplots(len(FIGURES), len(SWEEPS), sharex="col", sharey="row")
    for column, (key, (label, values)) in zip(grid.T, SWEEPS.items(), strict=True):
        found = [trial(key, value) for value in values]
        for axes, (name, title) in zip(column, FIGURES.items(), strict=True):
            axes.semilogx(values, [result[name] for result in found], "o-")
            axes.axvline(_holder(base, key)[key], color="0.6", linestyle="--", linewidth=1)
            axes.set(xlabel=label, ylabel=title)
            axes.set_xticks(values, [f"{value:g}" for value in values])
            axes.minorticks_off()
            axes.grid(axis="y", color="0.9")
            axes.label_outer()
    figure.savefig(folder / "sensitivity.png", dpi=90)


def _holder(settings, key):
    return settings["mgp"] if key == "draws" else settings["mgp"]["paper"]
