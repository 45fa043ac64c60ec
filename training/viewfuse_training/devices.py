"""Choose the device that training runs on, and say when its memory runs out."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from viewfuse.errors import DeviceError, SettingsError, TrainingError
from viewfuse.progress import Progress

_OUT_OF_MEMORY = ("can't allocate memory", "bad_alloc", "Failed to allocate memory")
"""torch and onnxruntime have no class of error for this on a CPU."""


def training_device(asked: str, progress: Progress) -> torch.device:
    """CUDA where a real computation works on it. Only "auto" falls back to the CPU."""
    if asked not in ("auto", "cpu", "cuda"):
        raise SettingsError(f"device: expected auto, cpu or cuda, got {asked!r}")
    if asked == "cpu":
        return torch.device("cpu")
    fault = _cuda_fault()
    if fault is None:
        return torch.device("cuda")
    if asked == "cuda":
        raise DeviceError(f"cannot train on CUDA: {fault}")
    progress.note(f"training on the CPU: {fault}")
    return torch.device("cpu")


def _cuda_fault() -> str | None:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA"
    if not torch.cuda.is_available():
        return "torch finds no CUDA device with a working driver"
    try:
        torch.linalg.cholesky(torch.eye(2, device="cuda")).cpu()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return None


@contextmanager
def within_memory() -> Iterator[None]:
    """Turn a failed allocation, as NumPy, torch or onnxruntime reports it, into one message."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise TrainingError("the GPU ran out of memory: try --device cpu") from error
    except Exception as error:
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY):
            raise TrainingError(
                "training ran out of memory: lower sample_rows, or use fewer columns"
            ) from error
        raise
