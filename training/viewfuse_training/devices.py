"""Choose the device that training runs on."""

import torch

from viewfuse.errors import DeviceError, SettingsError
from viewfuse_training.progress import Progress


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
