"""Run an ONNX graph on the CPU or on CUDA."""

import logging
from functools import cache
from typing import Any

import numpy as np

from viewfuse.errors import ArtifactError, DeviceError, SettingsError
from viewfuse.inputs.batch import Array, Batch
from viewfuse.runtime import providers
from viewfuse.runtime.cores import usable_cores

DEVICES = ("auto", "cpu", "cuda")

_WARNING, _FATAL = 2, 4
_DTYPES = {"tensor(double)": "float64", "tensor(float)": "float32"}


class Session:
    """A graph on one device. Its inputs are `view_0`, `view_1`, … and `present`.

    "auto" takes CUDA only after a run on it has worked, and "cuda" never falls back. With
    `cpu_nodes=False`, CUDA also counts as not working if any node would be left to the CPU.
    """

    def __init__(
        self, graph: bytes, device: str, threads: int | None = None, *, cpu_nodes: bool = True
    ) -> None:
        if device not in DEVICES:
            raise SettingsError(f"device: expected one of {', '.join(DEVICES)}, got {device!r}")
        if threads is not None and threads < 1:
            raise SettingsError(f"threads: expected 1 or more, got {threads}")
        self._session, self.device = _open(graph, device, threads or usable_cores(), cpu_nodes)
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]
        views = len(self._session.get_inputs()) - 1
        self._input_names = [*(f"view_{index}" for index in range(views)), "present"]

    def run(self, batch: Batch) -> dict[str, Array]:
        feeds = dict(zip(self._input_names, (*batch.inputs, batch.present), strict=False))
        if len(batch.present):
            return self._run(feeds)
        # Reshapes and reductions are undefined for no rows, so one row lends its shapes.
        return {name: values[:0] for name, values in self._run(_blank_row(self._session)).items()}

    def _run(self, feeds: dict[str, Array]) -> dict[str, Array]:
        try:
            outputs = self._session.run(self.output_names, feeds)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise DeviceError(f"the model failed on {self.device}: {_brief(error)}") from error
        return dict(zip(self.output_names, outputs, strict=True))


def _open(graph: bytes, device: str, threads: int, cpu_nodes: bool) -> tuple[Any, str]:
    if device == "cpu":
        return _open_cpu(graph, threads), "cpu"
    try:
        return _open_cuda(graph, threads, cpu_nodes), "cuda"
    except DeviceError as error:
        reason = str(error)
    # This comes first so that a damaged graph is not blamed on the GPU.
    session = _open_cpu(graph, threads)
    if device == "cuda":
        raise DeviceError(f"CUDA was asked for and does not work: {reason}")
    _say_once(f"using the CPU: {reason}")
    return session, "cpu"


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
        # TF32 keeps 10 bits of mantissa, and the variance is a difference of near-equal terms.
        session = _create(graph, options, (providers.CUDA, {"use_tf32": "0"}))
        # When CUDA cannot load, onnxruntime hands back a CPU session and raises nothing.
        if providers.CUDA not in session.get_providers():
            raise DeviceError("onnxruntime could not start its CUDA provider")
        session.run(None, _blank_row(session))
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


def _blank_row(session: Any) -> dict[str, Array]:
    feeds = {}
    for port in session.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        dtype = _DTYPES.get(port.type) or port.type.removeprefix("tensor(").removesuffix(")")
        feeds[port.name] = np.full(shape, port.name == "present", dtype=dtype)
    return feeds


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


@cache
def _say_once(message: str) -> None:
    logging.getLogger("viewfuse").warning(message)
