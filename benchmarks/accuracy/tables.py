"""Markdown tables of every stored result.

The results folder is not in git, so the docs page is the record. `shown` is its cells, as
`page.read_cells` gives them: they stand wherever the folder has fewer seeds than the page.
"""

import sys
from itertools import starmap
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.methods import OURS, TITLES
from benchmarks.accuracy.sets import SETS, UNSEEN
from benchmarks.markdown import table
from benchmarks.stored import read_trials


class Figure(NamedTuple):
    title: str
    key: str
    digits: int = 3

    def values(self, trials):
        group, key = self.key.split(".")
        found = [trial.get(group, {}).get(key) for trial in trials]
        scale = 100 if "%" in self.title else 1
        return scale * np.array([value for value in found if value is not None])

    def cell(self, trials):
        values = self.values(trials)
        if not len(values):
            return "–"
        spread = f" ± {values.std(ddof=1):.{self.digits}f}" if len(values) > 1 else ""
        return f"{values.mean():.{self.digits}f}{spread}"


ACCURACY = Figure("Accuracy %", "clean.accuracy", 2)
NLL = Figure("NLL", "clean.nll")
ECE = Figure("ECE", "clean.ece")
FLOOR = Figure("ECE floor", "clean.ece_floor")
NOISE = Figure("Accuracy under noise %", "noise.accuracy", 2)
MISSING = Figure("Accuracy with missing views %", "missing.accuracy", 2)
CONFLICT = Figure("Accuracy under conflict %", "conflict.accuracy", 2)
SECONDS = Figure("Training, CPU seconds", "training.cpu_seconds", 1)

COMPARED = (ACCURACY, NLL, ECE, FLOOR, NOISE, MISSING, CONFLICT, SECONDS)
DETAILED = (
    Figure("ECE above its floor", "clean.ece_excess"),
    Figure("Conflict AUROC", "conflict.auroc"),
    Figure("Near-OOD AUROC, last classes", "near_ood_last.auroc"),
    Figure("Near-OOD AUROC, random classes", "near_ood_random.auroc"),
    Figure("Near-OOD rows flagged %, last classes", "near_ood_last.flagged", 1),
    Figure("Near-OOD rows flagged %, random classes", "near_ood_random.flagged", 1),
    Figure("Known rows flagged %, last classes", "near_ood_last.known_flagged", 1),
    Figure("Far-OOD AUROC", "far_ood.auroc"),
    Figure("Far-OOD rows flagged %", "far_ood.flagged", 1),
    Figure("`ood` on clean rows %", "clean.ood_rate", 1),
    Figure("`ood` with missing views %", "missing.ood_rate", 1),
    Figure("`conflict` on clean rows %", "clean.conflict_rate", 1),
    Figure("`conflict` with missing views %", "missing.conflict_rate", 1),
    Figure("Set coverage %", "clean.set_coverage", 1),
    Figure("Set coverage with missing views %", "missing.set_coverage", 1),
    Figure("Set size", "clean.set_size", 2),
    Figure("Set size with missing views", "missing.set_size", 2),
    Figure("`uncertainty` AUROC, wrong answers", "clean.error_auroc"),
    Figure("`uncertainty` AUROC, far OOD", "far_ood.uncertainty_auroc"),
    Figure("Training, peak GB", "training.peak_gb", 2),
)
PUBLISHED_MGP = {"handwritten": 98.60, "cub": 92.33, "pie": 92.06, "scene15": 70.00}


def sections(folder, shown):
    """Markdown by the name of its place in the docs page."""
    found = {m: {name: _trials(folder, m, name, shown) for name in SETS} for m in TITLES}
    compared = {name: _compared(found, name, shown) for name in SETS}
    titles = [figure.title for figure in COMPARED]
    comparison = (_table([SETS[n].title, "Seeds", *titles], rows) for n, rows in compared.items())
    return {
        "mgp": _detailed(found["mgp"], OURS["mgp"], shown),
        "etp": _detailed(found["etp"], OURS["etp"], shown),
        "comparison": "\n\n".join(filter(None, comparison)),
        "rivals": _rivals(compared),
        "paper": _paper(found["paper"], shown),
        "tuning": _tuning(found, shown),
    }


def _trials(folder, method, name, shown):
    trials = read_trials(folder, method, name)
    seeds = int(shown.get((SETS[name].title, TITLES[method], "Seeds"), 0))
    if 0 < len(trials) < seeds:
        print(
            f"{method} on {name}: the page's {seeds} seeds stand, not the {len(trials)} run here",
            file=sys.stderr,
        )
        return []
    for trial in trials:
        trial["clean"]["ece_excess"] = trial["clean"]["ece"] - trial["clean"]["ece_floor"]
    for choice in UNSEEN:
        near = read_trials(folder / f"near_ood_{choice}", method, name)
        # A mean over fewer seeds than the column states would mislead, so it is left out.
        if len(near) == len(trials):
            for trial, figures in zip(trials, near, strict=True):
                trial[f"near_ood_{choice}"] = figures
    return trials


def _detailed(by_set, title, shown):
    labels = ["Seeds", *(figure.title for figure in DETAILED)]

    def column(name, trials):
        if not trials:
            return [shown.get((title, label, SETS[name].title), "–") for label in labels]
        return [str(len(trials)), *(figure.cell(trials) for figure in DETAILED)]

    if not any(by_set.values()):
        return ""
    header, columns = [title, *_set_titles()], [labels, *starmap(column, by_set.items())]
    return _table(header, list(zip(*columns, strict=True)))


def _compared(found, name, shown):
    rows, columns = [], ["Seeds", *(figure.title for figure in COMPARED)]
    for method, title in TITLES.items():
        if trials := found[method][name]:
            rows.append([title, str(len(trials)), *(figure.cell(trials) for figure in COMPARED)])
        elif (SETS[name].title, title, "Seeds") in shown:
            rows.append([title, *(shown.get((SETS[name].title, title, c), "–") for c in columns)])
    return rows


def _rivals(compared):
    """The best baseline on each set, and whether the default MGP is ahead of it, as printed."""

    def cell(rows, figure, sign):
        means = {row[0]: row[2 + COMPARED.index(figure)].split()[0] for row in rows}
        rivals = [title for title in means if title not in OURS.values()]
        if not rivals or OURS["mgp"] not in means:
            return "–"
        best = max(rivals, key=lambda title: sign * float(means[title]))
        ours, theirs = means[OURS["mgp"]], means[best]
        behind = " **behind**" if sign * float(theirs) > sign * float(ours) else ""
        return f"{ours} against {theirs}, {best}{behind}"

    rows = [
        [figure.title, *(cell(rows, figure, sign) for rows in compared.values())]
        for figure, sign in ((ACCURACY, 1), (NLL, -1), (NOISE, 1))
    ]
    return _by_set("Default MGP against the best baseline", rows)


def _paper(by_set, shown):
    header = ["Paper's recipe", "Seeds", "Epochs run", "Accuracy %", "Published", "Difference"]
    rows = []
    for name, trials in by_set.items():
        title = SETS[name].title
        if trials:
            epochs = sorted({trial["inputs"]["mgp"]["paper"]["epochs"] for trial in trials})
            gap = ACCURACY.values(trials).mean() - PUBLISHED_MGP[name]
            run = [title, str(len(trials)), ", ".join(map(str, epochs))]
            rows.append([*run, ACCURACY.cell(trials), f"{PUBLISHED_MGP[name]:.2f}", f"{gap:+.2f}"])
        elif (header[0], title, "Seeds") in shown:
            rows.append([shown.get((header[0], title, column), "–") for column in header])
    return _table(header, rows)


def _tuning(found, shown):
    def cell(method, name):
        if not (trials := found[method][name]):
            return shown.get(("Chosen", TITLES[method], SETS[name].title), "–")
        choice = trials[0]["inputs"]
        settings = [f"{key} {value}" for key, value in choice["settings"].items()]
        return ", ".join([*settings, f"T {choice['temperature']:.2f}"])

    rows = [[TITLES[m], *(cell(m, name) for name in SETS)] for m in TITLES if m not in OURS]
    return _by_set("Chosen", rows)


def _by_set(title, rows):
    return _table([title, *_set_titles()], [row for row in rows if set(row[1:]) != {"–"}])


def _set_titles():
    return [about.title for about in SETS.values()]


def _table(header, rows):
    return table(header, rows) if rows else ""
