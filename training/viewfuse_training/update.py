"""Make a new version of an MGP artifact from newly labelled rows."""

import time
from dataclasses import replace

import safetensors.numpy
import torch

from viewfuse.artifact.store import STATE, Artifact
from viewfuse.data.dataset import Dataset
from viewfuse.data.source import Source
from viewfuse.errors import ArtifactError
from viewfuse.inputs.decoder import Decoder
from viewfuse.scoring.runner import open_runner
from viewfuse_training.calibration.fit import calibrate
from viewfuse_training.export.package import Trained, package
from viewfuse_training.mgp.closed_form.state import State
from viewfuse_training.mgp.closed_form.update import update_mgp
from viewfuse_training.pipeline import seeded
from viewfuse_training.prepare.job import Known, prepare
from viewfuse_training.progress import Progress
from viewfuse_training.settings import parse_settings


def check_updatable(parent: Artifact) -> None:
    if STATE in parent.manifest.files:
        return
    if parent.manifest.method != "mgp":
        reason = f"it is an {parent.manifest.method.upper()}, and only an MGP can be updated"
    else:
        reason = (
            "it keeps no update state (it was trained with --no-state, by the paper's fitter, or "
            "with an encoder trained from scratch)"
        )
    raise ArtifactError(
        f"cannot update {parent.path}: {reason}. Retrain it on the old and new rows together",
        code="not_updatable",
    )


def update(
    parent: Artifact,
    data: Dataset | Source,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    scheduler: str | None = None,
) -> Trained:
    check_updatable(parent)
    manifest = parent.manifest
    settings = parse_settings(manifest.settings, f"the manifest of {parent.path}")
    arrays = safetensors.numpy.load(parent.read(STATE))
    old_sample = State.from_arrays(arrays, torch.device("cpu")).sample
    tokenizers = {v.tokenizer: parent.read(v.tokenizer) for v in manifest.views if v.tokenizer}
    known = Known(Decoder(manifest.views, tokenizers), manifest.classes, old_sample)
    source = Source.of(data) if isinstance(data, Dataset) else data
    old_rows = manifest.figures["rows"]
    with open_runner(scheduler) as runner, seeded(settings.seed):
        prepared = prepare(
            source, settings, device=device, progress=progress, runner=runner, known=known
        )
        job = prepared.job
        if new := prepared.preprocessor.classes[len(manifest.classes) :]:
            job.progress.note(f"new classes: {', '.join(map(str, new))}")
        started = time.perf_counter()
        fit = update_mgp(job, State.from_arrays(arrays, job.device), old_rows)
        head = calibrate(fit.held_out, settings, job.progress)
        seconds = time.perf_counter() - started
    prepared = replace(prepared, job=replace(job, rows=old_rows + job.rows))
    return package(prepared, fit, head, fit_seconds=seconds, parent=manifest)
