"""Triton's own server, with dynamic batching and the graph in its Python backend.

Run as a program, this lays out a model repository and starts the server. The server then imports
this same file as the model.
"""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np
import orjson
from graph import SETTINGS, Graph

TYPES = {"double": "FP64", "float": "FP32", "int64": "INT64", "bool": "BOOL"}


class TritonPythonModel:
    def initialize(self, _):
        import triton_python_backend_utils

        self.triton, self.graph = triton_python_backend_utils, Graph()

    def execute(self, requests):
        """Each request has one row."""
        triton, graph = self.triton, self.graph
        rows = [{t.name(): t.as_numpy() for t in request.inputs()} for request in requests]
        arrays = [np.concatenate([row[name] for row in rows]) for name in graph.widths]
        present = np.ones((len(requests), len(arrays)), bool)
        if SETTINGS["answer"] == "text":
            texts = [[orjson.dumps(record)] for record in graph.run(arrays, present)]
            outputs = {"predictions": np.array(texts, object)}
        else:
            outputs = graph.arrays(arrays, present)
        outputs = {name: found.reshape(len(requests), 1, -1) for name, found in outputs.items()}
        return [
            triton.InferenceResponse([triton.Tensor(n, found[row]) for n, found in outputs.items()])
            for row in range(len(requests))
        ]


def configuration():
    def port(name, kind, width):
        return f'{{name: "{name}", data_type: TYPE_{kind}, dims: [{width}]}}'

    graph = Graph()
    inputs = [port(name, "FP64", width) for name, width in graph.widths.items()]
    outputs = [port(o.name, TYPES[o.type[7:-1]], -1) for o in graph.session.get_outputs()]
    if SETTINGS["answer"] == "text":
        outputs = [port("predictions", "STRING", 1)]
    return f"""
        backend: "python" max_batch_size: 32 instance_group {{kind: KIND_CPU}}
        dynamic_batching {{max_queue_delay_microseconds: {round(1e6 * SETTINGS["wait"])}}}
        input [{", ".join(inputs)}] output [{", ".join(outputs)}]
    """


def main():
    packages, model = Path(sysconfig.get_path("purelib")), Path("repository/model").resolve()
    server = packages / "pytriton" / "tritonserver"
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(configuration())
    # The backend's interpreter ignores PYTHONPATH.
    paths = [str(Path(__file__).parent), str(packages)]
    (model / "1" / "model.py").write_text(
        f"import sys; sys.path[:0] = {paths}; from with_triton import TritonPythonModel"
    )
    stub = server / "python_backend_stubs" / sysconfig.get_python_version()
    backends = shutil.copytree(server / "backends", Path("backends").resolve())
    shutil.copy(stub / "triton_python_backend_stub", backends / "python")
    libraries = [sysconfig.get_config_var("LIBDIR"), packages / "nvidia_pytriton.libs"]
    os.environ |= {
        "PYTHONHOME": sys.base_prefix,
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
    }
    options = {
        "model-repository": model.parent,
        "backend-directory": backends,
        "http-address": "127.0.0.1",
        "http-port": SETTINGS["port"],
        "http-thread-count": len(os.sched_getaffinity(0)),
        "allow-grpc": "false",
        "allow-metrics": "false",
    }
    program = server / "bin" / "tritonserver"
    os.execv(program, [program, *(f"--{name}={value}" for name, value in options.items())])


if __name__ == "__main__":
    main()
