"""Train one method on one split, and measure it."""

import re
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.accuracy.sets import UNSEEN
from benchmarks.decisions import trials as decisions
from viewfuse_evaluation.protocols import Protocols, Strangeness

REPEATS = 5
"""The missing-view and conflict protocols are drawn this often, since the test sets are small."""


def train_ours(rows, settings, seed):
    from viewfuse_training.pipeline import train
    from viewfuse_training.settings import Settings

    return train(rows.dataset(), Settings(**settings, seed=seed), device="cpu")


def try_ours(rows, settings, seed, with_decisions):
    """Run this in a fresh process, whose peak memory is then that of one training."""
    from viewfuse_training import pipeline
    from viewfuse_training.settings import Settings

    (training, test), settings = rows.split(seed), Settings(**settings, seed=seed)

    def train():
        fitted = pipeline.fit_model(training.dataset(), settings, device="cpu")
        return fitted, pipeline.finish(fitted, settings)

    (fitted, trained), cost = _timed(train)
    cost["peak_gb"] = peak_gb()
    result = {"training": cost, **_measure(_model(trained), training, test, seed)}
    if with_decisions:
        result["decisions"] = decisions.try_ours(fitted, test.dataset())
    return result


def try_near_ood(rows, settings, seed, choice):
    """Train without a fifth of the classes, and tell all their rows from the other test rows."""
    classes = rows.labels.max() + 1
    unseen = UNSEEN[choice](classes, max(classes // 5, 1), seed)
    training, test = (part.take(~np.isin(part.labels, unseen)) for part in rows.split(seed))
    model = train_ours(training, settings, seed).predictor(device="cpu", threads=1).run
    ordinary = Strangeness(model(test.batch()))
    strange = Strangeness(model(rows.take(np.isin(rows.labels, unseen)).batch()))
    return asdict(strange.against(ordinary)) | {"known_flagged": ordinary.flags / ordinary.rows}


def try_baseline(rows, name, choice, seed):
    from benchmarks.accuracy import baselines

    training, test = rows.split(seed)
    views = list(training.views.values())
    model, cost = _timed(lambda: baselines.fit(name, views, training.labels, choice, seed))
    return {"training": cost, **_measure(model, training, test, seed)}


def peak_gb():
    """This process's peak resident memory, on Linux. `ru_maxrss` would include its parent's."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e9 if found else None


def _model(trained):
    predictor = trained.predictor(device="cpu", threads=1)
    if not np.array_equal(predictor.classes, np.arange(len(predictor.classes))):
        raise ValueError("the labels are used as positions, so the classes must count from 0")
    return predictor.run


def _measure(model, training, test, seed):
    protocols = Protocols(model, training.specs(), test.batch(), test.labels, seed)
    return {
        "clean": asdict(protocols.clean()),
        "noise": asdict(protocols.noise()),
        "missing": asdict(protocols.missing(REPEATS)),
        "conflict": asdict(protocols.conflict(REPEATS)),
        "far_ood": asdict(protocols.far_ood()),
    }


def _timed(work):
    cpu, wall = time.process_time(), time.perf_counter()
    result = work()
    cost = {"cpu_seconds": time.process_time() - cpu, "wall_seconds": time.perf_counter() - wall}
    return result, cost
