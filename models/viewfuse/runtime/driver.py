"""The few calls of NVIDIA's driver that onnxruntime does not offer: a card's facts, and memory."""

import ctypes
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import DeviceError

_OUT_OF_MEMORY = 2
_CAPABILITY = (75, 76)
"""The numbers of the attributes that hold a card's compute capability."""


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        cause = "out of memory" if status == _OUT_OF_MEMORY else f"CUDA error {status}"
        raise DeviceError(f"{name} failed: {cause}")


def fault() -> str | None:
    """Why the driver offers no GPU. Asking it spares a CPU host the large libraries."""
    try:
        status = _library().cuInit(0)
    except OSError:
        return "no NVIDIA driver was found"
    return f"the NVIDIA driver offers no GPU (CUDA error {status})" if status else None


def capability() -> tuple[int, int]:
    """That of the first visible card, which is the one in use."""
    found = c_int(), c_int()
    for value, attribute in zip(found, _CAPABILITY, strict=True):
        _call("cuDeviceGetAttribute", byref(value), attribute, 0)
    return found[0].value, found[1].value


class DeviceMemory:
    """Bytes on the card. Like `PinnedMemory`, it needs a thread that has run a CUDA session."""

    def __init__(self, size: int) -> None:
        self.address, self._size = c_uint64(), c_size_t(size)
        _call("cuMemAlloc_v2", byref(self.address), self._size)

    def write(self, host: "PinnedMemory") -> None:
        _call("cuMemcpyHtoD_v2", self.address, host.address, self._size)

    def read(self, host: "PinnedMemory") -> None:
        _call("cuMemcpyDtoH_v2", host.address, self.address, self._size)

    def free(self) -> None:
        _library().cuMemFree_v2(self.address)


class PinnedMemory:
    """Bytes of the host that are never paged out, so the card copies them with no staging."""

    def __init__(self, size: int) -> None:
        self.address = c_void_p()
        _call("cuMemAllocHost_v2", byref(self.address), c_size_t(size))
        memory = (ctypes.c_uint8 * size).from_address(self.address.value or 0)
        self.bytes: Array = np.ctypeslib.as_array(memory)

    def free(self) -> None:
        _library().cuMemFreeHost(self.address)
