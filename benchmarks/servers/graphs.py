"""What the graph itself costs: its operators, and batches with and without HTTP."""

import tempfile
import time
from pathlib import Path
from statistics import median

import onnx
import onnxruntime

from benchmarks.markdown import table
from benchmarks.servers.process import viewfuse
from benchmarks.servers.workload import BATCH
from benchmarks.servers.wrk import wrk
from viewfuse import Predictor
from viewfuse.artifact.store import GRAPH, Artifact


def operators(workload, options):
    return f"The graph has {_operators(workload.artifact)} operators."


def _operators(artifact):
    """The nodes that are left once onnxruntime has optimised the graph for the CPU."""

    def count(graph):
        inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
        return len(graph.node) + sum(map(count, inner))

    with tempfile.TemporaryDirectory() as folder:
        settings = onnxruntime.SessionOptions()
        settings.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        settings.log_severity_level = 3  # It warns that the file suits this machine only.
        graph = Artifact.open(artifact).read(GRAPH)
        onnxruntime.InferenceSession(graph, settings, providers=["CPUExecutionProvider"])
        return count(onnx.load(settings.optimized_model_filepath).graph)


def binary(workload, options):
    predictor = Predictor.load(workload.artifact, device="cpu")
    direct, served = [], {1: [], 4: []}
    with viewfuse(workload) as server:
        for _ in range(options.rounds):
            calls, started = 0, time.perf_counter()
            while time.perf_counter() < started + options.seconds:
                predictor.predict(workload.batch)
                calls += 1
            direct.append(BATCH * calls / (time.perf_counter() - started))
            for connections, rates in served.items():
                result = wrk(server.port, workload.binary(), connections, options.seconds)
                rates.append(BATCH * result.rate)
    rows = [["`Predictor`, no HTTP", f"{median(direct):,.0f}", "100%"]]
    for connections, rates in served.items():
        share = median(rates) / median(direct)
        rows.append([f"/v2, connections: {connections}", f"{median(rates):,.0f}", f"{share:.0%}"])
    return table([f"Binary batches of {BATCH}", "Rows/s", "Share"], rows)
