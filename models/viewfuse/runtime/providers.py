"""Import onnxruntime, and find out what stands between it and a GPU."""

import ctypes
import io
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module, metadata
from typing import Any

from viewfuse.errors import DeviceError

CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"


def onnxruntime() -> Any:
    """The module, imported on first use so that a broken install gets a message."""
    try:
        module = import_module("onnxruntime")
    except ImportError as error:
        problem = str(error)
    else:
        if hasattr(module, "InferenceSession"):
            return module
        problem = "its folder is incomplete"
    advice = wheel_clash() or "reinstall it with pip install --force-reinstall"
    raise DeviceError(f"onnxruntime does not load ({problem}): {advice}")


def wheel_clash() -> str | None:
    """What to tell a user who has both the CPU wheel and the GPU wheel."""
    try:
        metadata.distribution("onnxruntime")
        metadata.distribution("onnxruntime-gpu")
    except metadata.PackageNotFoundError:
        return None
    return (
        "onnxruntime and onnxruntime-gpu are both installed, and they overwrite each other's "
        "files: uninstall both, then install onnxruntime-gpu alone"
    )


def driver_fault() -> str | None:
    """Why the NVIDIA driver offers no GPU. Asking it spares a CPU host the large libraries."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver was found"
    status = driver.cuInit(0)
    return f"the NVIDIA driver offers no GPU (CUDA error {status})" if status else None


@cache
def preload_libraries() -> str | None:
    """Load the CUDA libraries that pip installed, and return the first complaint."""
    # onnxruntime prints its complaints on stdout, which is where results go.
    with redirect_stdout(io.StringIO()) as printed:
        onnxruntime().preload_dlls()
    return next((line for line in printed.getvalue().splitlines() if "Failed" in line), None)
