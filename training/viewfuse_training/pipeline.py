"""Train a model: the same steps for every method and every size of data."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from viewfuse.data.dataset import Dataset
from viewfuse.data.source import Source
from viewfuse.errors import TrainingError
from viewfuse.scoring.runner import open_runner
from viewfuse_training.calibration.fit import calibrate
from viewfuse_training.export.package import Trained, package
from viewfuse_training.job import Job
from viewfuse_training.method import Fit
from viewfuse_training.prepare.job import prepare
from viewfuse_training.progress import Progress
from viewfuse_training.settings import Settings

__all__ = ["Trained", "prepare", "seeded", "train"]


def train(
    data: Dataset | Source,
    settings: Settings | None = None,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    scheduler: str | None = None,
) -> Trained:
    settings = settings or Settings()
    source = Source.of(data) if isinstance(data, Dataset) else data
    with open_runner(scheduler) as runner, seeded(settings.seed):
        prepared = prepare(source, settings, device=device, progress=progress, runner=runner)
        job = prepared.job
        started = time.perf_counter()
        fit = _fitter(settings)(job)
        head = calibrate(fit.held_out, settings, job.progress)
        seconds = time.perf_counter() - started
    return package(prepared, fit, head, fit_seconds=seconds)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a fit, leave the caller's random state alone, and name numerical faults."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        try:
            yield
        except torch.linalg.LinAlgError as error:  # type: ignore[attr-defined]
            raise TrainingError(f"a kernel matrix could not be factorised: {error}") from error
        except torch.OutOfMemoryError as error:
            raise TrainingError("the GPU ran out of memory: try --device cpu") from error


def _fitter(settings: Settings) -> Callable[[Job], Fit]:
    # Each fitter is imported when it is needed: GPyTorch alone takes seconds to load.
    if settings.method == "etp":
        from viewfuse_training.etp.fit import fit_etp

        return fit_etp
    if settings.mgp.fitter == "paper":
        from viewfuse_training.mgp.paper.fit import fit_paper

        return fit_paper
    from viewfuse_training.mgp.closed_form.fit import fit_mgp

    return fit_mgp
