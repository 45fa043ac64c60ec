"""Markdown tables of every stored result."""

import re
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.methods import OURS, TITLES
from benchmarks.accuracy.results import read_trials
from benchmarks.accuracy.sets import SETS


class Figure(NamedTuple):
    title: str
    key: str
    digits: int = 3
    least: tuple | float | None = None
    most: tuple | float | None = None
    """With `least`, the default MGP's target: one for all sets, or one for each."""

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

    def bounds(self, name):
        place = list(SETS).index(name)
        return [b[place] if isinstance(b, tuple) else b for b in (self.least, self.most)]


ACCURACY = Figure("Accuracy %", "clean.accuracy", 2, (99.2, 93.5, 96.5, 82.7))
NLL = Figure("NLL", "clean.nll", most=(0.03, 0.19, 0.10, 0.56))
ECE = Figure("ECE", "clean.ece")
FLOOR = Figure("ECE floor", "clean.ece_floor")
NOISE = Figure("Accuracy under noise %", "noise.accuracy", 2, (98.5, 88, 95, 77.5))
MISSING = Figure("Accuracy with missing views %", "missing.accuracy", 2, (97, 86, 84, 72))
CONFLICT = Figure("Accuracy under conflict %", "conflict.accuracy", 2, (98.8, None, 88, 73))
SECONDS = Figure("Training, CPU seconds", "training.cpu_seconds", 1, most=120)

COMPARED = (ACCURACY, NLL, ECE, FLOOR, NOISE, MISSING, CONFLICT, SECONDS)
DETAILED = (
    *(ACCURACY, NLL, ECE, FLOOR),
    Figure("ECE above its floor", "clean.ece_excess", most=0.015),
    *(NOISE, MISSING, CONFLICT),
    Figure("Conflict AUROC", "conflict.auroc", least=(0.95, 0.94, 0.94, 0.90)),
    Figure("Near-OOD AUROC", "near_ood.auroc", least=(0.98, 0.88, 0.95, 0.75)),
    Figure("Near-OOD rows flagged %", "near_ood.flagged", 1),
    Figure("Known classes flagged by that model %", "near_ood.known_flagged", 1),
    Figure("Far-OOD AUROC", "far_ood.auroc"),
    Figure("Far-OOD rows flagged %", "far_ood.flagged", 1, 99),
    Figure("`ood` on clean rows %", "clean.ood_rate", 1, 2, 8),
    Figure("`ood` with missing views %", "missing.ood_rate", 1, 2, 8),
    Figure("`conflict` on clean rows %", "clean.conflict_rate", 1, 2, 8),
    Figure("`conflict` with missing views %", "missing.conflict_rate", 1, 2, 8),
    Figure("Set coverage %", "clean.set_coverage", 1, 93.5),
    Figure("Set coverage with missing views %", "missing.set_coverage", 1, 93.5),
    Figure("Set size", "clean.set_size", 2),
    Figure("Set size with missing views", "missing.set_size", 2),
    Figure("`uncertainty` AUROC, wrong answers", "clean.error_auroc", least=0.8),
    Figure("`uncertainty` AUROC, far OOD", "far_ood.uncertainty_auroc", least=0.95),
    SECONDS,
    Figure("Training, peak GB", "training.peak_gb", 2, most=2),
)
PUBLISHED_MGP = {"handwritten": 98.60, "cub": 92.33, "pie": 92.06, "scene15": 70.00}


def sections(folder):
    """Markdown by the name of its place in the docs page."""
    found = {m: {name: read_trials(folder, m, name) for name in SETS} for m in TITLES}
    for trial in (t for by_set in found.values() for trials in by_set.values() for t in trials):
        trial["clean"]["ece_excess"] = trial["clean"]["ece"] - trial["clean"]["ece_floor"]
    return {
        "mgp": _detailed(found["mgp"], OURS["mgp"], with_targets=True),
        "etp": _detailed(found["etp"], OURS["etp"], with_targets=False),
        "comparison": "\n\n".join(filter(None, (_compared(found, name) for name in SETS))),
        "rivals": _rivals(found),
        "paper": _paper(found["paper"]),
        "tuning": _tuning(found),
    }


def rewrite(page, sections):
    """Replace what stands between `<!-- NAME -->` and `<!-- /NAME -->`, where there are results."""

    def replace(match):
        text = sections.get(match[1])
        return f"<!-- {match[1]} -->\n{text}\n<!-- /{match[1]} -->" if text else match[0]

    text = page.read_text(encoding="utf-8")
    pattern = r"<!-- (\w+) -->.*?<!-- /\1 -->"
    page.write_text(re.sub(pattern, replace, text, flags=re.DOTALL), encoding="utf-8")


def _detailed(by_set, title, with_targets):
    if not any(by_set.values()):
        return ""
    rows = [["Seeds", *(str(len(trials)) for trials in by_set.values())]]
    for figure in DETAILED:
        cells = [
            figure.cell(trials) + (_verdict(figure, name, trials) if with_targets else "")
            for name, trials in by_set.items()
        ]
        rows.append([figure.title, *cells])
    header = [title, *_set_titles()]
    if with_targets:
        header.append("Target")
        for row, target in zip(rows, ["", *map(_target, DETAILED)], strict=True):
            row.append(target)
    return _table(header, rows)


def _verdict(figure, name, trials):
    values, (least, most) = figure.values(trials), figure.bounds(name)
    if not len(values):
        return ""
    mean = round(values.mean(), 9)
    missed = (least is not None and mean < least) or (most is not None and mean > most)
    return " **missed**" if missed else ""


def _target(figure):
    def spell(bound):
        bounds = bound if isinstance(bound, tuple) else (bound,)
        return ", ".join("none" if b is None else f"{b:g}" for b in bounds)

    if figure.least and figure.most:
        return f"{spell(figure.least)} to {spell(figure.most)}"
    if figure.least:
        return f"≥ {spell(figure.least)}"
    return f"≤ {spell(figure.most)}" if figure.most else ""


def _compared(found, name):
    rows = [
        [TITLES[method], str(len(by_set[name])), *(f.cell(by_set[name]) for f in COMPARED)]
        for method, by_set in found.items()
        if by_set[name]
    ]
    return _table([SETS[name].title, "Seeds", *(figure.title for figure in COMPARED)], rows)


def _rivals(found):
    """The best baseline on each set, and whether the default MGP is ahead of it."""
    rows = []
    for figure, sign in ((ACCURACY, 1), (NLL, -1), (NOISE, 1)):
        cells = []
        for name in SETS:
            values = {method: figure.values(by_set[name]) for method, by_set in found.items()}
            means = {method: each.mean() for method, each in values.items() if len(each)}
            rivals = [method for method in means if method not in OURS]
            if not rivals or "mgp" not in means:
                cells.append("–")
                continue
            best = max((sign * means[method], method) for method in rivals)[1]
            behind = " **behind**" if sign * (means[best] - means["mgp"]) > 1e-9 else ""
            ours, theirs = (f"{means[method]:.{figure.digits}f}" for method in ("mgp", best))
            cells.append(f"{ours} against {theirs}, {TITLES[best]}{behind}")
        rows.append([figure.title, *cells])
    header = ["Default MGP against the best baseline", *_set_titles()]
    return _table(header, [row for row in rows if set(row[1:]) != {"–"}])


def _paper(by_set):
    rows = []
    for name, trials in by_set.items():
        if trials:
            epochs = sorted({trial["inputs"]["mgp"]["paper"]["epochs"] for trial in trials})
            gap = ACCURACY.values(trials).mean() - PUBLISHED_MGP[name]
            run = [SETS[name].title, str(len(trials)), ", ".join(map(str, epochs))]
            rows.append([*run, ACCURACY.cell(trials), f"{PUBLISHED_MGP[name]:.2f}", f"{gap:+.2f}"])
    header = ["Paper's recipe", "Seeds", "Epochs run", "Accuracy %", "Published", "Difference"]
    return _table(header, rows)


def _tuning(found):
    def cell(trials):
        if not trials:
            return "–"
        choice = trials[0]["inputs"]
        settings = [f"{key} {value}" for key, value in choice["settings"].items()]
        return ", ".join([*settings, f"T {choice['temperature']:.2f}"])

    rows = [
        [TITLES[method], *map(cell, by_set.values())]
        for method, by_set in found.items()
        if method not in OURS and any(by_set.values())
    ]
    return _table(["Chosen", *_set_titles()], rows)


def _set_titles():
    return [about.title for about in SETS.values()]


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
