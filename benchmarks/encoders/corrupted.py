"""The corrupted-image experiment of Jung et al. (2022), on Fashion-MNIST with MNIST as OOD.

python -m benchmarks.encoders.corrupted FASHION_FOLDER
"""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from scipy.special import entr

from benchmarks.accuracy import baselines
from benchmarks.fashion.images import read_digits, read_fashion
from benchmarks.markdown import table
from benchmarks.stored import kept
from viewfuse.batch import Batch
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse_evaluation.metrics import measure
from viewfuse_evaluation.ranking import auroc
from viewfuse_training.encoders.stems import build_stem, describe_media
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

RESULTS = Path("benchmarks/results/encoders")
METHODS = {"tmc": "TMC", "de-lf": "Late-fusion ensemble", "mgp": "MGP"}
STRENGTHS = {
    # At severities 1 to 5 of CIFAR-10-C (Hendrycks and Dietterich, 2019).
    "gaussian": (0.04, 0.06, 0.08, 0.09, 0.10),
    "shot": (500, 250, 100, 75, 50),
    "impulse": (0.01, 0.02, 0.03, 0.05, 0.07),
}


def noisy_views(images, severities, draws):
    levels = images / 255
    spread, photons, share = (
        strengths[severity - 1]
        for strengths, severity in zip(STRENGTHS.values(), severities, strict=True)
    )
    hit = draws.random(levels.shape) < share
    views = {
        "gaussian": levels + draws.normal(0, spread, levels.shape),
        "shot": draws.poisson(levels * photons) / photons,
        "impulse": np.where(hit, draws.integers(2, size=levels.shape), levels),
    }
    return {name: np.rint(255 * view.clip(0, 1)).astype(np.uint8) for name, view in views.items()}


class Experiment:
    """Training, test and OOD rows. The digits get the same noise, so noise gives nothing away."""

    def __init__(self, options):
        draws = np.random.default_rng(0)
        images, labels = read_fashion(options.fashion, "train")
        tests, truth = read_fashion(options.fashion, "t10k")
        self.labels, self.truth = labels[: options.images], truth[: options.test_images]
        digits = draws.permutation(read_digits())
        parts = images[: options.images], tests[: len(self.truth)], digits[: len(self.truth)]
        self.parts = [noisy_views(part, options.severities, draws) for part in parts]
        views = dict.fromkeys(STRENGTHS, options.encoder)
        self.settings = parse_settings({"encoders": {"views": views, "image_size": options.size}})
        self.features = cache(self._features)

    def run(self, method):
        usual, strange = self._mgp() if method == "mgp" else self._baseline(method)
        found = measure(usual, self.truth)
        entropy = [entr(part["probabilities"]).sum(axis=1) for part in (usual, strange)]
        result = {
            "accuracy": found.accuracy,
            "ece": found.ece,
            "ece_floor": found.ece_floor,
            "auroc": auroc(usual["ood_score"], strange["ood_score"]),
            "entropy_auroc": auroc(*entropy),
        }
        if method == "mgp":
            result["variance_auroc"] = auroc(usual["uncertainty"], strange["uncertainty"])
            result["flagged"] = [float(part["ood"].mean()) for part in (usual, strange)]
        return result

    def _mgp(self):
        views = {name: ViewData(images, "image") for name, images in self.parts[0].items()}
        trained = train(Dataset(views, self.labels), self.settings, device="cpu")
        predictor = trained.predictor(threads=1)
        return [predictor.run(predictor.decoder.from_views(part)) for part in self.parts[1:]]

    def _baseline(self, method):
        views, *others = self.features()
        choice = baselines.tune(method, views, self.labels)
        model = baselines.fit(method, views, self.labels, choice, seed=0)
        present = np.ones((len(self.truth), len(views)), dtype=bool)
        return [model(Batch(tuple(part), present)) for part in others]

    @torch.no_grad()
    def _features(self):
        """What MGP's experts are given, for the baselines."""
        sample = ViewData(self.parts[0]["gaussian"], "image")
        spec, _ = describe_media("gaussian", 0, sample, self.settings.encoders)
        stem = build_stem(spec)

        def encode(images):
            pixels = torch.from_numpy(spec.decoder({})(images)[0])
            return torch.cat([stem(piece) for piece in pixels.split(64)]).numpy()

        return [[encode(images) for images in part.values()] for part in self.parts]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("fashion", type=Path)
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    parser.add_argument("--size", type=int, default=56, help="the side that the encoder sees")
    parser.add_argument("--severities", type=int, nargs=3, choices=range(1, 6), default=[1, 3, 5])
    parser.add_argument("--images", type=int, default=1500)
    parser.add_argument("--test-images", type=int, default=500)
    parser.add_argument("--fresh", action="store_true", help="ignore stored results")
    options = parser.parse_args()
    inputs = {key: value for key, value in vars(options).items() if key not in ("fashion", "fresh")}
    experiment = Experiment(options)
    rows = []
    for method, name in METHODS.items():
        path = RESULTS / f"corrupted-{method}.json"
        result = kept(path, inputs, partial(experiment.run, method), options.fresh)
        ece = f"{result['ece']:.3f} ({result['ece_floor']:.3f})"
        aurocs = (f"{result[key]:.3f}" for key in ("auroc", "entropy_auroc"))
        rows.append([name, f"{100 * result['accuracy']:.1f}", ece, *aurocs])
    print(table(["Method", "Accuracy %", "ECE (floor)", "OOD AUROC", "AUROC of the entropy"], rows))
    print(f"\nAUROC of MGP's `uncertainty`: {result['variance_auroc']:.3f}")
    print("MGP flags {:.1%} of the clothes and {:.1%} of the digits".format(*result["flagged"]))


if __name__ == "__main__":
    main()
