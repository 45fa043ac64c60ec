"""python -m benchmarks.speed DATA [--device cuda] [--threads N]"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.accuracy.methods import settings_of
from benchmarks.cost import VIEWFUSE, cost_of
from benchmarks.markdown import table
from benchmarks.speed.rivals import DRAWS, Rival
from viewfuse import Predictor
from viewfuse.data import read_dataset
from viewfuse_training.pipeline import train
from viewfuse_training.settings import Settings

TIMED_EPOCHS = 6
ROUNDS = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with handwritten_6views.mat")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    file, device = options.data / "handwritten_6views.mat", options.device
    training = read_dataset(file, purpose="train")

    default, paper = compare_training(file, training, device)
    views = [view.values for view in training.views.values()]
    labels = np.unique(training.labels, return_inverse=True)[1]
    mgp, recipe = default.manifest.settings["mgp"], paper.manifest.settings["mgp"]["paper"]
    pairs = {
        "default": (default, Rival(views, labels, device, rank=mgp["variance_points"])),
        "paper's": (paper, Rival(views, labels, device, inducing=recipe["inducing_points"])),
    }
    test = read_dataset(file, purpose="predict")
    lines = []
    for name, (trained, rival) in pairs.items():
        predictor = trained.predictor(device, options.threads)
        for count in (1, 1000):
            ours, theirs = race([predictor, rival], rows_of(test, count))
            cells = f"{ours * 1e3:.2f} ms", f"{theirs * 1e3:.1f} ms", f"{theirs / ours:.1f}×"
            lines.append((name, f"{count:,}", *cells))
    print(table(("Model", "Rows", "`Predictor`", f"GPyTorch, {DRAWS} draws", "Ratio"), lines))
    if device == "cuda":
        both = [Predictor(default.manifest, default.files, device=d) for d in ("cuda", "cpu")]
        gpu, cpu = race(both, rows_of(test, 4096))
        print(f"\n4,096 rows: {4096 / gpu:,.0f} rows a second on CUDA, {cpu / gpu:.1f}× the CPU's")


def compare_training(file, training, device):
    with tempfile.TemporaryDirectory() as folder:
        command = cost_of(*VIEWFUSE, "train", file, "--out", folder, "--device", device)
    default = train(training, device=device)
    epochs = settings_of("paper", "handwritten")["mgp"]["paper"]["epochs"]
    short, paper = (
        train(training, Settings(**settings_of("paper", "handwritten", n / epochs)), device=device)
        for n in (1, 1 + TIMED_EPOCHS)
    )
    whole = (paper.fit_seconds - short.fit_seconds) / TIMED_EPOCHS * epochs
    lines = [
        ("`viewfuse train`, start to end", f"{command.seconds:.1f} s, {command.peak_gb:.2f} GB"),
        ("The default fit, with calibration", f"{default.fit_seconds:.1f} s"),
        (f"The paper's fitter, {TIMED_EPOCHS} epochs scaled to {epochs}", f"{whole:.0f} s"),
        ("Ratio of the fits", f"{whole / default.fit_seconds:.0f}×"),
    ]
    print(table(("Training", ""), lines), end="\n\n")
    return default, paper


def rows_of(dataset, count):
    picks = np.arange(count) % len(dataset)
    return {name: view.values[picks].astype(np.float64) for name, view in dataset.views.items()}


def race(models, rows):
    """Each model's median seconds a call, over interleaved rounds that follow a warm-up."""
    times = [[] for _ in models]
    for _ in range(ROUNDS):
        for model, own in zip(models, times, strict=True):
            model.predict(rows)
            until = time.perf_counter() + 0.2
            while (started := time.perf_counter()) < until:
                model.predict(rows)
                own.append(time.perf_counter() - started)
    return [statistics.median(own) for own in times]


if __name__ == "__main__":
    main()
