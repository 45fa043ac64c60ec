"""Run an ONNX graph on the CPU or on CUDA."""

import logging
import math
import re
from contextlib import suppress
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from viewfuse.batch import Array, Batch
from viewfuse.errors import ArtifactError, DeviceError, SettingsError
from viewfuse.runtime import providers
from viewfuse.runtime.cores import usable_cores

DEVICES = ("auto", "cpu", "cuda")

_WARNING, _FATAL = 2, 4
_CUDA_OPTIONS = {
    # TF32 keeps 10 bits of mantissa, and the variance is a difference of near-equal terms.
    "use_tf32": "0",
    # By default cuDNN tries every algorithm again for each new number of rows.
    "cudnn_conv_algo_search": "HEURISTIC",
}
_TIMED_ROWS = tuple(2**power for power in range(13))
_TIMED_RUNS = 3
_LONGEST_TIMED_SECONDS = 0.25
"""Past this, times grow in step with the rows, so larger batches would show nothing new."""
_OUT_OF_MEMORY = re.compile(r"out of memory|failed to allocate|ALLOC_FAILED", re.IGNORECASE)
_DTYPES = {"tensor(double)": "float64", "tensor(float)": "float32"}


class Session:
    """A graph on the CPU, on CUDA, or on both. Its inputs are `view_0`, `view_1`, … and `present`.

    "cuda" never falls back. "auto" times both devices, and runs each batch on the one that is
    faster for its size. With `cpu_nodes=False`, CUDA counts as not working if any node would be
    left to the CPU.
    """

    def __init__(
        self, graph: bytes, device: str, threads: int | None = None, *, cpu_nodes: bool = True
    ) -> None:
        if device not in DEVICES:
            raise SettingsError(f"device: expected one of {', '.join(DEVICES)}, got {device!r}")
        if threads is not None and threads < 1:
            raise SettingsError(f"threads: expected 1 or more, got {threads}")
        self._sessions, self.cuda_from = _open(graph, device, threads or usable_cores(), cpu_nodes)
        """`cuda_from` is the least number of rows that run on CUDA."""
        self.devices = tuple(self._sessions)
        self.device = "cuda" if "cuda" in self._sessions else "cpu"
        self.lost = False
        """Whether CUDA has failed for good. Only a new process can use it again."""
        session = self._sessions[self.device]
        self.output_names: list[str] = [output.name for output in session.get_outputs()]
        views = len(session.get_inputs()) - 1
        self._input_names = [*(f"view_{index}" for index in range(views)), "present"]

    def run(self, batch: Batch, device: str | None = None) -> dict[str, Array]:
        """The outputs, from `device` if it is given, which must be one of `devices`."""
        rows = len(batch.present)
        device = device or ("cuda" if max(rows, 1) >= self.cuda_from else "cpu")
        if rows:
            feeds = dict(zip(self._input_names, (*batch.inputs, batch.present), strict=False))
            return self._run(device, feeds)
        # Reshapes and reductions are undefined for no rows, so one row lends its shapes.
        outputs = self._run(device, _blank_rows(self._sessions[device]))
        return {name: values[:0] for name, values in outputs.items()}

    def _run(self, device: str, feeds: dict[str, Array]) -> dict[str, Array]:
        session = self._sessions[device]
        try:
            outputs = session.run(self.output_names, feeds)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            self.lost = self.lost or (device == "cuda" and _is_lost(session))
            raise DeviceError(f"the model failed on {device}: {_brief(error)}") from error
        return dict(zip(self.output_names, outputs, strict=False))


def _is_lost(session: Any) -> bool:
    """After a fatal error CUDA fails every later call, even the row that worked at the start."""
    try:
        session.run(None, _blank_rows(session))
    except Exception as error:
        return not _OUT_OF_MEMORY.search(str(error))
    return False


def _open(graph: bytes, device: str, threads: int, cpu_nodes: bool) -> tuple[dict[str, Any], float]:
    """The sessions by device, and the least number of rows that should run on CUDA."""
    if device == "cpu":
        return {"cpu": _open_cpu(graph, threads)}, math.inf
    try:
        cuda = _open_cuda(graph, threads, cpu_nodes)
    except DeviceError as error:
        # This comes first so that a damaged graph is not blamed on the GPU.
        cpu, reason = _open_cpu(graph, threads), str(error)
        if device == "cuda":
            raise DeviceError(f"CUDA was asked for and does not work: {reason}") from None
    else:
        if device == "cuda":
            return {"cuda": cuda}, 1
        cpu, reason = _open_cpu(graph, threads), "it is faster than CUDA for this model"
        if rows := _least_rows_for_cuda(cpu, cuda):
            return ({"cuda": cuda} if rows == 1 else {"cpu": cpu, "cuda": cuda}), rows
    _say_once(f"using the CPU: {reason}")
    return {"cpu": cpu}, math.inf


def _least_rows_for_cuda(cpu: Any, cuda: Any) -> int | None:
    """A run on CUDA pays for each launch, and then little for each row, so the times cross once."""
    for rows in _TIMED_ROWS:
        on_cpu = _seconds(cpu, rows)
        if _seconds(cuda, rows) < on_cpu:
            return rows
        if on_cpu > _LONGEST_TIMED_SECONDS:
            break
    return None


def _seconds(session: Any, rows: int) -> float:
    """The best of a few runs, since the first of each size allocates. Infinite if they fail."""
    feeds, best = _blank_rows(session, rows), math.inf
    with suppress(Exception):
        for _ in range(_TIMED_RUNS):
            started = perf_counter()
            session.run(None, feeds)
            best = min(best, perf_counter() - started)
    return best


def _open_cpu(graph: bytes, threads: int) -> Any:
    options = _options(threads)
    try:
        return _create(graph, options, providers.CPU)
    except Exception as error:
        raise ArtifactError(
            f"the graph is damaged, or too new for this onnxruntime: {_brief(error)}"
        ) from error


def _open_cuda(graph: bytes, threads: int, cpu_nodes: bool) -> Any:
    ort = providers.onnxruntime()
    if providers.CUDA not in ort.get_available_providers():
        raise DeviceError(
            providers.wheel_clash() or "this build of onnxruntime has no CUDA support"
        )
    if fault := providers.driver_fault():
        raise DeviceError(fault)
    complaint = providers.preload_libraries()
    options = _options(threads)
    if not cpu_nodes:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    ort.set_default_logger_severity(_FATAL)
    try:
        session = _create(graph, options, (providers.CUDA, _CUDA_OPTIONS))
        # When CUDA cannot load, onnxruntime hands back a CPU session and raises nothing.
        if providers.CUDA not in session.get_providers():
            raise DeviceError("onnxruntime could not start its CUDA provider")
        session.run(None, _blank_rows(session))
    except Exception as error:
        hint = providers.wheel_clash() or (complaint and f"{complaint}; install the 'gpu' extra")
        raise DeviceError(_brief(error) + (f" ({hint})" if hint else "")) from error
    finally:
        ort.set_default_logger_severity(_WARNING)
    return session


def _options(threads: int) -> Any:
    options = providers.onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL  # Every fault also arrives as an exception.
    # Waking a thread for each operator costs more than a short spin, after which it sleeps.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "500")
    return options


def _create(graph: bytes, options: Any, provider: object) -> Any:
    return providers.onnxruntime().InferenceSession(
        graph, options, providers=[provider], enable_fallback=False
    )


def _blank_rows(session: Any, rows: int = 1) -> dict[str, Array]:
    feeds = {}
    for port in session.get_inputs():
        shape = [rows, *(size if isinstance(size, int) else 1 for size in port.shape[1:])]
        dtype = _DTYPES.get(port.type) or port.type.removeprefix("tensor(").removesuffix(")")
        feeds[port.name] = np.full(shape, port.name == "present", dtype=dtype)
    return feeds


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


@cache
def _say_once(message: str) -> None:
    logging.getLogger("viewfuse").warning(message)
