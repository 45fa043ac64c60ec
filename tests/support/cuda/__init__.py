"""Let onnxruntime's real CUDA provider load where there is no GPU.

A process started with `stub_environment()` finds CUDA libraries that compute nothing. The provider
then places and dispatches a graph as it would on a GPU, but its outputs and times mean nothing.

`python -m tests.support.cuda ARTIFACT` lists the nodes of a model that would fall to the CPU.
"""

import json
import mmap
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PROVIDER = Path(find_spec("onnxruntime").origin).parent / "capi/libonnxruntime_providers_cuda.so"

# The function of stub.c that answers each family of calls.
_FAMILIES = {
    "allocate": r"cudaMalloc|cudaMallocHost|cudaHostAlloc",
    "copy": r"cudaMemcpy(Async)?",
    "describe": r"\w+Get(Error|Status)(Name|String)",
    "give_handle": r"(?!cudnnBackend)\w+(Create|Instantiate)\w*|cuCtxGetCurrent",
    "give_one": r"cudaGetDeviceCount|cudaOccupancyMaxActiveBlocks\w+",
    "give_version": r"cuda(Driver|Runtime)GetVersion",
    "give_workspace": r"cudnnGetReduction\w+Size",
    "give_zero": r"cudaGetDevice|cuDeviceGet",
}


def stub_environment(fault_file=None):
    """Variables for a process that should see one GPU. Skips the test where that cannot be had.

    While `fault_file` exists, every run fails with the CUDA status that it holds, such as 719.
    """
    if not (PROVIDER.exists() and all(map(shutil.which, ("gcc", "readelf")))):
        pytest.skip("needs onnxruntime-gpu on Linux, gcc and readelf")
    # Preloading also wins over any real CUDA libraries that pip has installed.
    folder = _build().name
    variables = {"LD_LIBRARY_PATH": folder, "LD_PRELOAD": f"{folder}/stub.so"}
    return variables | ({"CUDA_STUB_FAULT": str(fault_file)} if fault_file else {})


def nodes_on_cpu(graph):
    """The nodes of a serialised graph that the CUDA provider leaves to the CPU, as "Type name".

    Every free axis is given a size, as for a capture. Control flow counts too, and so does a
    copy to the host, as for a shape that depends on values.
    """
    command, variables = [sys.executable, "-P", HERE / "placement.py"], stub_environment()
    result = subprocess.run(command, input=graph, capture_output=True, env=os.environ | variables)
    assert result.returncode == 0, result.stderr.decode()
    return json.loads(result.stdout)


@cache
def _build():
    """A temporary folder with one library, under the name of each that the provider needs."""
    linked = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", PROVIDER], text=True)
    calls = {*re.findall(r" UND ((?:__)?cu[a-zA-Z]\w+)", linked), "cuInit"}
    with PROVIDER.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        # cuDNN is opened at run time, so its calls are strings and not symbols.
        calls |= {name.decode() for name in re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", content)}
    source = (HERE / "stub.c").read_text() + "int succeed(void) { return 0; }\n"
    for call in sorted(calls - set(re.findall(r"(\w+)\(", source))):
        family = next((f for f, names in _FAMILIES.items() if re.fullmatch(names, call)), "succeed")
        source += f'long {call}() __attribute__((alias("{family}")));\n'

    folder = tempfile.TemporaryDirectory()
    library = Path(folder.name, "stub.so")
    command = ["gcc", "-w", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    for name in {*re.findall(r"\[(libcu.+)\]", linked), "libcuda.so.1", "libcudnn.so.9"}:
        library.with_name(name).symlink_to(library)
    return folder
