"""Run a graph on CUDA: captured for a few numbers of rows, and otherwise plainly."""

import logging
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import DeviceError
from viewfuse.runtime import driver, providers
from viewfuse.runtime.capture import CapturedGraph
from viewfuse.runtime.graph import FATAL, Arrays, Graph, brief

GPU_BYTES = 8 << 30
CAPTURE_TOLERANCE = 1e-4
"""Against the plain run. Outputs other than probabilities get a hundred times as much."""

_WARNING = 2
_OPTIONS = {
    # TF32 keeps 10 bits of mantissa, and the variance is a difference of near-equal terms.
    "use_tf32": "0",
    # By default cuDNN tries every algorithm again for each new number of rows.
    "cudnn_conv_algo_search": "HEURISTIC",
    "arena_extend_strategy": "kSameAsRequested",
}
_OUT_OF_MEMORY = re.compile(
    r"out of memory|failed to allocate|ALLOC_FAILED|is smaller than requested", re.IGNORECASE
)

logger = logging.getLogger("viewfuse")


@cache
def _thread() -> ThreadPoolExecutor:
    """It makes all of the process's CUDA calls.

    onnxruntime keeps a captured graph for the thread that ran it, and an allocation in any other
    thread spoils a capture that is under way.
    """
    return ThreadPoolExecutor(1, thread_name_prefix="cuda")


@cache
def _unused() -> SimpleQueue[tuple[dict[int, CapturedGraph], list[Graph]]]:
    """What is put here gets freed. A finalizer may run inside `submit`, and so cannot call that."""

    def hand_over() -> None:
        with suppress(RuntimeError):  # The interpreter is ending.
            while True:
                _thread().submit(_free, *queue.get())

    queue: SimpleQueue[tuple[dict[int, CapturedGraph], list[Graph]]] = SimpleQueue()
    threading.Thread(target=hand_over, name="cuda-free", daemon=True).start()
    return queue


class CudaGraph:
    """Each of `sizes` is captured, and kept if it answers the `probes` as the plain run does.

    The plain session and each captured one may take an equal share of `gpu_bytes`.
    """

    def __init__(
        self, content: bytes, probes: Arrays, sizes: Sequence[int], gpu_bytes: int
    ) -> None:
        if providers.CUDA not in providers.onnxruntime().get_available_providers():
            raise DeviceError(
                providers.wheel_clash() or "this build of onnxruntime has no CUDA support"
            )
        if fault := driver.fault():
            raise DeviceError(fault)
        self.lost = False
        """Whether CUDA has failed for good. Only a new process can use it again."""
        self.sizes = sorted(sizes)
        self.captured: dict[int, CapturedGraph] = {}
        self._plain: list[Graph] = []
        self._probes = probes
        self._options = _OPTIONS | {"gpu_mem_limit": str(gpu_bytes // (len(sizes) + 1))}
        weakref.finalize(self, _unused().put, (self.captured, self._plain)).atexit = False
        # These are separate jobs, so that other models' runs take their turns in between.
        expected = _thread().submit(self._open, content).result()
        for rows in self.sizes:
            _thread().submit(self._capture, content, rows, expected).result()
        for order in (self.sizes, self.sizes[::-1]):
            for rows in order:
                _thread().submit(self._check, rows, expected, order is not self.sizes).result()

    def submit(self, feeds: Arrays, *, plain: bool = False) -> Future[Arrays]:
        """It returns once the rows are staged, so that the caller can prepare the next ones."""
        rows = len(feeds["present"])
        size = next((size for size in self.sizes if size >= rows), 0)
        if plain or not (captured := self.captured.get(size)):
            return _thread().submit(self._guarded, self._run_plain, feeds)
        return _thread().submit(self._guarded, captured.replay, captured.stage(feeds), rows)

    def _open(self, content: bytes) -> Arrays:
        complaint, ort = providers.preload_libraries(), providers.onnxruntime()
        ort.set_default_logger_severity(FATAL)
        try:
            self._plain.append(plain := Graph(content, (providers.CUDA, self._options), 1))
            # When CUDA cannot load, onnxruntime hands back a CPU session and raises nothing.
            if providers.CUDA not in plain.session.get_providers():
                raise DeviceError("onnxruntime could not start its CUDA provider")
            return plain.run(self._probes)
        except Exception as error:
            hint = (
                providers.wheel_clash()
                or providers.lacking_kernels(driver.capability())
                or (complaint and f"{complaint}; install the 'gpu' extra")
            )
            raise _worded(error, brief(error) + (f" ({hint})" if hint else "")) from None
        finally:
            ort.set_default_logger_severity(_WARNING)

    def _capture(self, content: bytes, rows: int, expected: Arrays) -> None:
        # With every size fixed, arithmetic on shapes is done at loading, and none on the CPU.
        padded = self._plain[0].padded
        sizes = {"rows": rows} | {padded[name]: self._probes[name].shape[-1] for name in padded}
        provider = providers.CUDA, self._options | {"enable_cuda_graph": "1"}
        try:
            graph = Graph(content, provider, 1, sizes)
            self.captured[rows] = own = CapturedGraph(graph, rows, self._probes, expected)
            own.replay(own.stage({}), rows)
        except Exception as error:
            self._drop(rows, brief(error))

    def _check(self, rows: int, expected: Arrays, backwards: bool) -> None:
        """Fill the batch with the probes. A replay that reads stale memory fails in one order."""
        if own := self.captured.get(rows):
            picks = np.arange(rows) + backwards
            picks = (-picks if backwards else picks) % len(self._probes["present"])
            try:
                found = own.replay(own.stage({n: v[picks] for n, v in self._probes.items()}), rows)
            except Exception as error:
                return self._drop(rows, brief(error))
            for name, values in expected.items():
                if not _agree(name, found[name], values[picks]):
                    return self._drop(rows, f"its {name} differ from the probes'")

    def _drop(self, rows: int, reason: str) -> None:
        if own := self.captured.pop(rows, None):
            own.close()
        logger.warning("the CUDA graph for %d rows is dropped for the plain path: %s", rows, reason)

    def _run_plain(self, feeds: Arrays) -> Arrays:
        """A batch that does not fit in the card's memory runs in halves."""
        try:
            return self._plain[0].run(feeds)
        except Exception as error:
            if not (half := len(feeds["present"]) // 2) or not _OUT_OF_MEMORY.search(str(error)):
                raise
        first, second = (
            self._run_plain({name: values[rows] for name, values in feeds.items()})
            for rows in (slice(half), slice(half, None))
        )
        return {name: np.concatenate([first[name], second[name]]) for name in first}

    def _guarded(self, run: Callable[..., Arrays], *arguments: object) -> Arrays:
        try:
            return run(*arguments)
        except Exception as error:
            # After a fatal error CUDA fails every later call, even with rows that worked at first.
            try:
                self._plain[0].run(self._probes)
            except Exception as again:
                self.lost = self.lost or not _OUT_OF_MEMORY.search(str(again))
            raise _worded(error, f"the model failed on cuda: {brief(error)}") from None


def _agree(name: str, found: Array, expected: Array) -> bool:
    """Labels and flags must be equal. A probe on a threshold then costs speed, and no answer."""
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    loose = 0 if name == "probabilities" else 100 * CAPTURE_TOLERANCE
    return np.allclose(found, expected, rtol=loose, atol=max(loose, CAPTURE_TOLERANCE))


def _worded(error: Exception, message: str) -> DeviceError:
    return DeviceError(message, code="out_of_memory" if _OUT_OF_MEMORY.search(str(error)) else None)


def _free(captured: dict[int, CapturedGraph], plain: list[Graph]) -> None:
    while captured:
        captured.popitem()[1].close()
    plain.clear()
