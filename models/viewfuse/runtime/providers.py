"""Import onnxruntime, and find out what stands between it and a GPU."""

import io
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


def lacking_kernels(capability: tuple[int, int]) -> str | None:
    """What to tell a user whose card fails, if onnxruntime-gpu is not built for it."""
    if (7, 5) <= capability <= (9, 0) or capability[0] == 12:
        return None
    return (
        f"this GPU has compute capability {capability[0]}.{capability[1]}, and onnxruntime-gpu "
        "1.32 has kernels only for 7.5 to 9.0, and 12: use another card, or --device cpu"
    )


@cache
def preload_libraries() -> str | None:
    """Load the CUDA libraries that pip installed, and return the first complaint."""
    # onnxruntime prints its complaints on stdout, which is where results go.
    with redirect_stdout(io.StringIO()) as printed:
        onnxruntime().preload_dlls()
    return next((line for line in printed.getvalue().splitlines() if "Failed" in line), None)
