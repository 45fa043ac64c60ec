"""Train a model, or update one: the same steps for every method and every size of data."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import safetensors.numpy
import torch

from viewfuse import Predictor
from viewfuse.artifact.migrations.state import migrate
from viewfuse.artifact.store import STATE, Artifact
from viewfuse.batch import Array
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset
from viewfuse.data.source import Source
from viewfuse.errors import ArtifactError, TrainingError
from viewfuse.progress import Progress, Silent
from viewfuse.scoring.runner import open_runner
from viewfuse_training.calibration.fit import calibrate
from viewfuse_training.calibration.policy import DecisionTargets
from viewfuse_training.devices import within_memory
from viewfuse_training.experts.gp.closed_form.fit import fit_mgp
from viewfuse_training.experts.gp.closed_form.update import update_mgp
from viewfuse_training.export.package import Trained, package
from viewfuse_training.job import Job, Rows
from viewfuse_training.later import later_figures
from viewfuse_training.method import Fit
from viewfuse_training.prepare.growth import Known
from viewfuse_training.prepare.job import Prepared, prepare
from viewfuse_training.prepare.scaler import gap_places
from viewfuse_training.prepare.twins import warn_of_twins
from viewfuse_training.recalibration import recalibrate_as_before
from viewfuse_training.settings import Settings, parse_settings
from viewfuse_training.term_views import fit_with_terms, term_views


class Fitted(NamedTuple):
    """A method's fit, before its thresholds are set."""

    prepared: Prepared
    fit: Fit
    parent: Artifact | None
    seconds: float


def train(
    data: Dataset | Source,
    settings: Settings | None = None,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    scheduler: str | None = None,
    parent: Artifact | None = None,
) -> Trained:
    """Prepare the rows, fit the method, calibrate, and export. With a `parent`, add to it."""
    settings = settings or Settings()
    fitted = fit_model(
        data, settings, device=device, progress=progress, scheduler=scheduler, parent=parent
    )
    if fitted.prepared.drawn.times is not None and not parent:

        def model_of(rows: Dataset) -> Predictor:
            stateless = settings.model_copy(update={"keep_state": False})
            return train(rows, stateless, device=device, progress=Silent()).predictor()

        later = later_figures(fitted.prepared.drawn, model_of, fitted.prepared.job.progress)
        fitted = fitted._replace(fit=replace(fitted.fit, figures=fitted.fit.figures | later))
    return finish(fitted, settings)


@within_memory()
def fit_model(
    data: Dataset | Source,
    settings: Settings,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    scheduler: str | None = None,
    parent: Artifact | None = None,
) -> Fitted:
    source = Source.of(data) if isinstance(data, Dataset) else data
    arrays, known = _resume(parent) if parent else ({}, None)
    with open_runner(scheduler) as runner, seeded(settings.seed):
        prepared = prepare(
            source, settings, device=device, progress=progress, runner=runner, known=known
        )
        if parent and known and (new := prepared.preprocessor.classes[len(known.classes) :]):
            prepared.job.progress.note(f"new classes: {', '.join(map(str, new))}")
            warn_of_twins(parent, prepared.drawn, new, prepared.job.progress)
        # A misspelt class in the settings is refused now, and not after the fit.
        DecisionTargets.of(
            settings, prepared.preprocessor.classes, prepared.job.sample.labels.bincount()
        )
        started = time.perf_counter()
        known, fitter = prepared.known, _fitter(settings)
        if parent and known and not term_views(parent.manifest.views):
            rows = parent.manifest.figures["rows"]
            fitter = partial(update_mgp, arrays=arrays, known=known, old_rows=rows)
        fit = fit_with_terms(fitter, prepared.job, known.sample if known else None)
    return Fitted(prepared, fit, parent, time.perf_counter() - started)


@within_memory()
def finish(fitted: Fitted, settings: Settings) -> Trained:
    """Calibrate and export. One fit can be finished with several rates, or decision targets."""
    prepared, fit, parent, seconds = fitted
    prepared = replace(prepared, job=replace(prepared.job, settings=settings))
    with seeded(settings.seed):
        started = time.perf_counter()
        classes = prepared.preprocessor.classes
        signals, head = calibrate(fit.held_out, classes, settings, prepared.job.progress)
        seconds += time.perf_counter() - started
    return package(prepared, fit, signals, head, fit_seconds=seconds, parent=parent)


def update(
    parent: Artifact,
    data: Dataset | Source,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    scheduler: str | None = None,
) -> Trained:
    """A new version of an MGP, with the same settings, that has also learnt `data`."""
    check_updatable(parent)
    settings = parse_settings(parent.manifest.settings, f"the manifest of {parent.path}")
    trained = train(
        data, settings, device=device, progress=progress, scheduler=scheduler, parent=parent
    )
    return recalibrate_as_before(trained, parent, device, progress or Progress())


def check_updatable(parent: Artifact) -> None:
    if STATE in parent.manifest.files:
        return parent.require(STATE)
    if parent.manifest.method != "mgp":
        reason = f"it is an {parent.manifest.method.upper()}, and only an MGP can be updated"
    else:
        reason = (
            "it keeps no update state (it was trained with --no-state, by the paper's fitter, or "
            "with a network trained from scratch; or it has a tfidf view and over sample_rows rows)"
        )
    raise ArtifactError(
        f"cannot update {parent.path}: {reason}. Retrain it on the old and new rows together",
        code="not_updatable",
    )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a fit, leave the caller's random state alone, and name numerical faults."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        try:
            yield
        except torch.linalg.LinAlgError as error:  # type: ignore[attr-defined]
            raise TrainingError(f"a kernel matrix could not be factorised: {error}") from error


def _fitter(settings: Settings) -> Callable[[Job], Fit]:
    # Each fitter is imported when it is needed: GPyTorch alone takes seconds to load.
    if settings.method == "etp":
        from viewfuse_training.experts.etp.fit import fit_etp

        return fit_etp
    if settings.mgp.fitter == "paper":
        from viewfuse_training.experts.gp.paper.fit import fit_paper

        return fit_paper
    return fit_mgp


def _resume(parent: Artifact) -> tuple[dict[str, Array], Known]:
    """The parent's state, and what preparing takes over from it."""
    manifest = parent.manifest
    arrays = migrate(safetensors.numpy.load(parent.read(STATE)))
    decoder = Decoder(manifest.views, parent.served_files())
    gaps = max((place.stop for _, place in gap_places(manifest.views).values()), default=0)
    sample = Rows.from_arrays(arrays, len(manifest.views), gaps)
    return arrays, Known(decoder, manifest.classes, sample)
