"""The moons figure of the MGP paper: probability and uncertainty, per view and fused."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

from benchmarks.accuracy.methods import OURS
from benchmarks.accuracy.sets import LabelledViews
from benchmarks.accuracy.trials import train_ours
from benchmarks.stored import kept

RADII = {"view 1": 1.7, "view 2": 1.0, "view 3": 0.3}
SHIFT = np.array([0.4, -0.35])
"""In the last view, each class moves this far towards the other, in radii."""
CLUSTER = np.array([1.9, 1.8])
REACH, GRID = 2.8, 90
SETTINGS = {
    "paper": {"mgp": {"fitter": "paper", "draws": 100, "paper": {"inducing_points": 50}}},
    "mgp": {},
}


def make_rows():
    """1,000 rows of two half circles in three views, and 200 rows far from them."""
    points, labels = make_moons(1000, noise=0.1, random_state=0)
    points -= points.mean(axis=0)
    views = {name: radius * points for name, radius in RADII.items()}
    views["view 3"] += RADII["view 3"] * SHIFT * (1 - 2 * labels[:, None])
    random = np.random.default_rng(0)
    cluster = {name: random.normal(r * CLUSTER, 0.04, (200, 2)) for name, r in RADII.items()}
    return LabelledViews(views, labels), cluster


def surfaces(rows, cluster, settings):
    """Each view alone, and all fused. A point p of the fused panel is radius · p in each view."""
    predictor = train_ours(rows, settings, seed=0).predictor(device="cpu", threads=1)
    axis = np.linspace(-REACH, REACH, GRID)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    panels = {}
    for title, names in {**{name: [name] for name in RADII}, "fused": list(RADII)}.items():
        found = predictor.predict({name: RADII[name] * grid for name in names})
        panels[title] = {
            "probability": found.probabilities[:, 1].reshape(GRID, GRID).tolist(),
            "uncertainty": found.uncertainty.reshape(GRID, GRID).tolist(),
            "flagged": predictor.predict({name: cluster[name] for name in names}).ood.mean(),
        }
    return {"panels": panels}


def draw(folder, options):
    rows, cluster = make_rows()
    figure = Figure(figsize=(10.5, 10), layout="constrained")
    for part, (method, settings) in zip(figure.subfigures(2), SETTINGS.items(), strict=True):
        path = options.results / "moons" / f"{method}.json"
        found = kept(path, settings, lambda s=settings: surfaces(rows, cluster, s), options.fresh)
        part.suptitle(OURS[method], fontweight="bold")
        _draw_method(part, found["panels"], rows, cluster)
    figure.savefig(folder / "moons.png", dpi=85)


def _draw_method(part, panels, rows, cluster):
    styles = {
        "probability": ("coolwarm", 1, "probability of the red class"),
        "uncertainty": ("viridis", 0.5, "uncertainty"),
    }
    for line, (key, (colours, top, label)) in zip(part.subplots(2, 4), styles.items(), strict=True):
        for axes, (title, panel) in zip(line, panels.items(), strict=True):
            view = title if title in RADII else "view 2"
            extent = RADII[view] * REACH * np.array([-1, 1, -1, 1])
            image = axes.imshow(
                panel[key], colours, vmin=0, vmax=top, origin="lower", extent=extent
            )
            axes.scatter(*cluster[view].T, s=1, color="black")
            axes.tick_params(labelsize=7)
            if key == "probability":
                shades = np.where(rows.labels, "#5c0011", "#001a66")
                axes.scatter(*rows.views[view].T, s=1.5, color=shades, linewidths=0)
                axes.set_title(f"{title}: {panel['flagged']:.0%} of OOD flagged", fontsize=9)
        part.colorbar(image, ax=line, label=label, shrink=0.9)
