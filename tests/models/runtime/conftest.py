import ctypes
import threading
from types import SimpleNamespace

import onnxruntime as ort
import pytest

from viewfuse.runtime import driver, providers, session
from viewfuse.runtime.providers import CPU, CUDA


class HostDriver:
    """NVIDIA's driver, with the host's memory for the card's."""

    def __init__(self):
        self.blocks, self.card = {}, (9, 0)

    def __getattr__(self, name):
        calls = {"cuMemAlloc": self._allocate, "cuMemFree": self._free, "cuMemcpy": self._copy}
        calls |= {"cuInit": lambda _: 0, "cuDeviceGetAttribute": self._attribute}
        return next(call for start, call in calls.items() if name.startswith(start))

    def _allocate(self, pointer, size):
        block = ctypes.create_string_buffer(size.value)
        pointer._obj.value = ctypes.addressof(block)
        self.blocks[pointer._obj.value] = block

    def _free(self, address):
        del self.blocks[address.value]

    def _copy(self, to, source, size):
        ctypes.memmove(to.value, source.value, size.value)

    def _attribute(self, value, which, _):
        value._obj.value = self.card[which - 75]


@pytest.fixture
def gpu(monkeypatch):
    """A pretended GPU, on which sessions really run on the CPU, with bound buffers too.

    `fault` says where it breaks, and `seconds` how long a run of some rows takes on each device.
    A replay for which `skips(rows)` is true leaves its outputs as they were.
    """
    state = SimpleNamespace(fault=None, events=[], runs=[], clock=0.0, threads=set(), room=1e9)
    state.seconds = {"cpu": lambda rows: 2, "cuda": lambda rows: 1}
    state.driver, state.skips = HostDriver(), lambda rows: False

    class Binding(ort.IOBinding):
        def bind_input(self, name, device, number, dtype, shape, address):
            self.rows = shape[0]
            super().bind_input(name, "cpu", number, dtype, shape, address)

        def bind_output(self, name, device, *more):
            super().bind_output(name, "cpu", *more)

    class Pretended(ort.InferenceSession):
        def __init__(self, graph, options, providers, enable_fallback):
            self.device = "cpu" if providers == [CPU] else "cuda"
            state.events.append(providers[0])
            state.options, state.fallback = options, enable_fallback
            if self.device == "cuda" and state.fault == "create":
                raise RuntimeError("CUDA driver version is insufficient")
            super().__init__(graph, options, providers=[CPU])

        def get_providers(self):
            return [CUDA] * (self.device == "cuda" and state.fault != "silent") + [CPU]

        def io_binding(self):
            return Binding(self)

        def run(self, names, feeds):
            self._count(self.device, rows := len(feeds["present"]))
            if self.device == "cuda" and state.fault == "run":
                raise RuntimeError("no kernel image\nis available")
            if self.device == "cuda" and rows > state.room:
                raise RuntimeError("Available memory of 0 is smaller than requested bytes of 9")
            return super().run(names, feeds)

        def run_with_iobinding(self, binding):
            self._count("replay", binding.rows)
            if not state.skips(binding.rows):
                super().run_with_iobinding(binding)

        def _count(self, way, rows):
            state.runs.append((way, rows))
            state.clock += state.seconds[self.device](rows)
            state.threads |= {threading.get_ident()} if self.device == "cuda" else set()

    session._say_once.cache_clear()
    monkeypatch.setattr(ort, "InferenceSession", Pretended)
    monkeypatch.setattr(session, "perf_counter", lambda: state.clock)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(driver, "_library", lambda: state.driver)
    monkeypatch.setattr(providers, "preload_libraries", lambda: state.events.append("preload"))
    return state
