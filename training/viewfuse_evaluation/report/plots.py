"""The report's plots, as SVG."""

import io
import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from viewfuse.drift.check import Report, drifted
from viewfuse_evaluation.findings import Evaluation
from viewfuse_evaluation.report.cells import printable
from viewfuse_evaluation.report.tables import KINDS

FIGURE_INCHES, FONT_POINTS = (3.5, 3.8), 8
"""A figure this small is enlarged to fill a phone 390 px wide, where its print is then 11 px."""
NAMED_CLASSES, NAME_LENGTH = 20, 18
"""The most class names, and the longest, that fit beside the confusion matrix in that print."""
LINE_LETTERS = 24
"""The most letters or digits that fit across the confusion matrix."""
DRIFT_PLOTS = 12
CURVES = 6
"""More lines than this cannot be told apart."""
NAMED_VIEWS, CYCLE_COLOURS = 12, 10
"""The legend names the heaviest views. Once the colours repeat, the marks change."""
_STYLE = {
    # Names are the user's text: a $ must not start a formula, and the browser picks the glyphs.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "viewfuse",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": FONT_POINTS,
}
_GUIDE: dict[str, Any] = {"color": "0.55", "linestyle": "--", "linewidth": 1}
_COLOURS = {"data": "C0", "unseen_classes": "C2", "ood": "C3", "far_ood": "C1"}


def draw_plots(found: Evaluation) -> dict[str, bytes]:
    """Each plot by its title."""
    painters: dict[str, Callable[[Axes, Evaluation], None]] = {
        "Reliability diagram": _reliability,
        "Confusion matrix": _confusion,
        "Risk against coverage": _risk,
        "OOD score histograms": _histograms,
    }
    if any(own.curves for own in found.by_class):
        painters = {"ROC curves": _roc, "Precision against recall": _precision_recall} | painters
    if found.protocols:
        painters["Accuracy against noise"] = _accuracy_under_noise
        painters["View weights against noise"] = _weights_under_noise
    return _draw(painters, found)


def draw_drift(report: Report) -> dict[str, bytes]:
    entries = drifted(report)[:DRIFT_PLOTS]
    return _draw({name: partial(_shares, entry["plot"]) for name, entry in entries}, None)


def _draw(
    painters: Mapping[str, Callable[[Axes, Any], None]], found: Evaluation | None
) -> dict[str, bytes]:
    plots = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*(missing from font|does not support)")
        for title, paint in painters.items():
            figure = Figure(figsize=FIGURE_INCHES, layout="constrained")
            paint(figure.subplots(), found)
            file = io.BytesIO()
            figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
            plots[title] = file.getvalue()
    return plots


def _shares(plot: Report, axes: Axes, _: None) -> None:
    places = np.arange(len(plot["bins"]))
    axes.barh(places - 0.2, plot["training"], 0.4, color="0.6", label="training")
    axes.barh(places + 0.2, plot["recent"], 0.4, label="these rows")
    axes.set_yticks(places, list(map(_short, plot["bins"])))
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)


def _roc(axes: Axes, found: Evaluation) -> None:
    _class_curves(axes, found, "false_positive_rate", "recall")
    axes.set(xlabel="False positive rate", ylabel="Recall")


def _precision_recall(axes: Axes, found: Evaluation) -> None:
    _class_curves(axes, found, "recall", "precision")
    axes.set(xlabel="Recall", ylabel="Precision")


def _class_curves(axes: Axes, found: Evaluation, across: str, up: str) -> None:
    """The classes with the lowest average precision. A dot marks where `label` operates."""
    scored = [(p.value, own) for own in found.by_class if (p := own.figures["average_precision"])]
    weakest = [own for _, own in sorted(scored, key=lambda pair: pair[0])[:CURVES]]
    for own in weakest:
        x, y = getattr(own.curves, across), getattr(own.curves, up)
        x, y = ([0, *x], [y[0], *y]) if across == "recall" else ([0, *x, 1], [0, *y, 1])
        steps = "steps-pre" if across == "recall" else "steps-post"
        (line,) = axes.plot(x, y, drawstyle=steps, linewidth=1.2, label="class", clip_on=False)
        if (right := own.figures[across]) and (high := own.figures[up]):
            axes.plot(right.value, high.value, "o", color=line.get_color(), clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    which = f"The {CURVES} weakest classes. " if len(scored) > CURVES else ""
    axes.set_title(f"{which}A dot marks the label.", fontsize=FONT_POINTS)
    _legend_below(axes, [_short(own.label) for own in weakest])


def _reliability(axes: Axes, found: Evaluation) -> None:
    rows, confidence, accuracy = np.array(
        [(b.rows, b.confidence, b.accuracy) for b in found.reliability]
    ).T
    axes.plot([0, 1], [0, 1], label="perfect calibration", **_GUIDE)
    # Bins of a few rows stray far by chance, so show how far a calibrated model would.
    spread = 2 * np.sqrt(confidence * (1 - confidence).clip(0) / rows)
    low, high = (confidence - spread).clip(0), (confidence + spread).clip(max=1)
    axes.vlines(confidence, low, high, "0.85", linewidth=5, label="± 2 standard errors", zorder=1)
    axes.plot(confidence, accuracy, "o", label="accuracy, with the bin's rows", clip_on=False)
    for count, x, y in zip(rows, confidence, accuracy, strict=True):
        axes.annotate(f"{count:,.0f}", (x, y), (0, 5), textcoords="offset points", ha="center")
    axes.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
    _legend_below(axes)


def _confusion(axes: Axes, found: Evaluation) -> None:
    counts = np.array(found.confusion)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    image = axes.imshow(shares, cmap="Blues", aspect="auto", vmin=0, vmax=1, interpolation="none")
    axes.figure.colorbar(
        image, ax=axes, label="Share of the true class", format=PercentFormatter(1), location="top"
    )
    names, true_label, answer_label = list(map(_short, found.classes)), "True class", "Answer"
    if len(names) > NAMED_CLASSES:
        true_label, answer_label = "True class, by position", "Answer, by position"
    else:
        across = max(map(len, names)) * len(names) <= LINE_LETTERS
        axes.set_yticks(range(len(names)), names)
        axes.set_xticks(range(len(names)), names, rotation=0 if across else 90)
    if max(len(str(counts.max())), 2) * len(counts) <= LINE_LETTERS:
        for true, answer in np.argwhere(counts):
            colour = "white" if shares[true, answer] > 0.5 else "black"
            text = str(counts[true, answer])
            axes.text(answer, true, text, ha="center", va="center", color=colour)
    axes.set(xlabel=answer_label, ylabel=true_label)
    axes.spines[:].set_visible(True)


def _risk(axes: Axes, found: Evaluation) -> None:
    curve = found.risk_coverage
    coverage = np.array(curve.coverage)
    best = (1 - found.clean.accuracy / coverage).clip(0)
    axes.plot(coverage, curve.risk, label="lowest uncertainty first", clip_on=False)
    axes.plot(coverage, best, label="best possible order", **_GUIDE)
    axes.set(xlabel="Rows kept", ylabel="Error rate", xlim=(0, 1))
    axes.set_ylim(0, max(1.05 * max(curve.risk), 0.01))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend_below(axes)


def _histograms(axes: Axes, found: Evaluation) -> None:
    starts = found.ood_histogram.edges
    edges = [*starts, starts[-1] + starts[1]]
    for kind, counts in found.ood_histogram.counts.items():
        shares, colour = np.array(counts) / sum(counts), _COLOURS[kind]
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.2)
        axes.stairs(shares, edges, color=colour, linewidth=1.3, label=KINDS[kind])
    threshold = -math.log10(found.promised.ood_rate)
    axes.axvline(threshold, label="Flag threshold", **_GUIDE)
    axes.set(xlabel=f"OOD score (the last bin is {starts[-1]:g} or more)", ylabel="Share of rows")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend_below(axes)


def _accuracy_under_noise(axes: Axes, found: Evaluation) -> None:
    if run := found.protocols:
        label = f"noise on {run.noise.noisy_views} of the views"
        axes.plot(run.noise.levels, run.noise.accuracy_by_level, "o-", label=label)
        axes.axhline(run.clean.accuracy, label="no noise", **_GUIDE)
        axes.set_ylim(max(min(*run.noise.accuracy_by_level, run.clean.accuracy) - 0.1, 0), 1.005)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _noise_axis(axes, "Accuracy")
        _legend_below(axes)


def _weights_under_noise(axes: Axes, found: Evaluation) -> None:
    if run := found.protocols:
        by_view = run.noise.weight_by_level
        heaviest = sorted(by_view, key=lambda name: -by_view[name][0])[:NAMED_VIEWS]
        for name, weights in by_view.items():
            if name not in heaviest:
                axes.plot(run.noise.levels, weights, color="0.85")
        for index, name in enumerate(heaviest):
            marks = "o-" if index < CYCLE_COLOURS else "s--"
            axes.plot(run.noise.levels, by_view[name], marks, markersize=3, label="view")
        axes.set_ylim(bottom=0)
        _noise_axis(axes, "Mean weight of the view while it is noisy")
        _legend_below(axes, [_short(name) for name in heaviest])


def _noise_axis(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel="Noise, in training ranges", ylabel=label)
    axes.xaxis.set_major_formatter("{x:g}")


def _legend_below(axes: Axes, names: list[str] | None = None) -> None:
    legend = axes.figure.legend(loc="outside lower center", ncols=2, columnspacing=1)
    # Names go in afterwards, since a legend leaves out any label that starts with an underscore.
    for text, name in zip(legend.get_texts(), names or (), strict=False):
        text.set_text(name)


def _short(name: object) -> str:
    """Cut in the middle, since long names often differ only at their ends."""
    text, half = printable(name), NAME_LENGTH // 2
    return text if len(text) <= NAME_LENGTH else f"{text[: half - 1]}…{text[-half:]}"
