"""Choose the device for a graph, and for each batch."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from time import perf_counter

import numpy as np

from viewfuse.batch import Batch
from viewfuse.errors import DeviceError, SettingsError
from viewfuse.runtime.cores import usable_cores
from viewfuse.runtime.cuda import GPU_BYTES, CudaGraph
from viewfuse.runtime.graph import Arrays, Graph, brief

DEVICES = ("auto", "cpu", "cuda")

_TIMED_ROWS = tuple(2**power for power in range(13))
_TIMED_RUNS = 3
_LONGEST_TIMED_SECONDS = 0.25
"""Past this, times grow in step with the rows, so larger batches would show nothing new."""


class Session:
    """A graph on the CPU, on CUDA, or on both. Its inputs are `view_0`, `view_1`, … and `present`.

    "cuda" never falls back. "auto" times both devices on the `probes`, and runs each batch on the
    one that is faster for its size. `sizes` and `gpu_bytes` are those of `CudaGraph`.
    """

    cpu: Graph | None = None
    cuda: CudaGraph | None = None
    cuda_from = math.inf
    """The least number of rows that run on CUDA."""

    def __init__(
        self,
        graph: bytes,
        probes: Batch,
        device: str,
        threads: int | None = None,
        sizes: Sequence[int] = (),
        gpu_bytes: int = GPU_BYTES,
    ) -> None:
        if device not in DEVICES:
            raise SettingsError(f"device: expected one of {', '.join(DEVICES)}, got {device!r}")
        if threads is not None and threads < 1:
            raise SettingsError(f"threads: expected 1 or more, got {threads}")
        self._probes = probes
        self._names = [*(f"view_{index}" for index in range(len(probes.inputs))), "present"]
        # This comes first so that a damaged graph is not blamed on the GPU.
        self.cpu = Graph.on_cpu(graph, threads or usable_cores())
        if device != "cpu":
            self._add_cuda(graph, device == "cuda", sizes, gpu_bytes)
        self.devices = tuple(name for name in ("cpu", "cuda") if getattr(self, name))

    def run(self, batch: Batch, device: str | None = None) -> Arrays:
        """The outputs, from `device` if it is given, which must be one of `devices`."""
        return self.start(batch, device)()

    def start(self, batch: Batch, device: str | None = None) -> Callable[[], Arrays]:
        """As `run`, whose result the returned function waits for. CUDA works meanwhile."""
        if not (rows := len(batch.present)):
            # Reshapes and reductions are undefined for no rows, so others lend their shapes.
            return {name: own[:0] for name, own in self.run(self._probes, device).items()}.copy
        if self.cuda and (device == "cuda" if device else rows >= self.cuda_from):
            return self.cuda.submit(self._feeds(batch)).result
        assert self.cpu
        try:
            return self.cpu.run(self._feeds(batch)).copy
        except Exception as error:
            raise DeviceError(f"the model failed on cpu: {brief(error)}") from error

    def _feeds(self, batch: Batch) -> Arrays:
        return dict(zip(self._names, (*batch.inputs, batch.present), strict=False))

    def _add_cuda(self, graph: bytes, required: bool, sizes: Sequence[int], gpu_bytes: int) -> None:
        try:
            self.cuda = CudaGraph(graph, self._feeds(self._probes), sizes, gpu_bytes)
        except DeviceError as error:
            if required:
                message = f"CUDA was asked for and does not work: {error}"
                raise DeviceError(message, code=error.code) from None
            return _say_once(f"using the CPU: {error}")
        self.cuda_from = 1 if required else self._least_rows_for_cuda()
        if self.cuda_from == 1:
            self.cpu = None
        elif self.cuda_from == math.inf:
            self.cuda = None
            _say_once("using the CPU: it is faster than CUDA for this model")

    def _least_rows_for_cuda(self) -> float:
        """A run on CUDA has a fixed cost, and then little for each row, so the times cross once."""
        for rows in _TIMED_ROWS:
            batch = self._probes.take(np.zeros(rows, dtype=int))
            on_cpu = self._seconds(batch, "cpu")
            if self._seconds(batch, "cuda") < on_cpu:
                return rows
            if on_cpu > _LONGEST_TIMED_SECONDS:
                break
        return math.inf

    def _seconds(self, batch: Batch, device: str) -> float:
        """The best of a few runs, since the first of each size allocates. Infinite if they fail."""
        best = math.inf
        with suppress(DeviceError):
            for _ in range(_TIMED_RUNS):
                started = perf_counter()
                self.run(batch, device)
                best = min(best, perf_counter() - started)
        return best


@cache
def _say_once(message: str) -> None:
    logging.getLogger("viewfuse").warning(message)
