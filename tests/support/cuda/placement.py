"""Name the nodes of the graph on stdin that CUDA leaves to the CPU."""

import json
import sys
import tempfile

import onnx
import onnxruntime

CUDA = "CUDAExecutionProvider"

graph, options = sys.stdin.buffer.read(), onnxruntime.SessionOptions()
options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
for port in onnx.load_from_string(graph).graph.input:
    for axis in port.type.tensor_type.shape.dim:
        options.add_free_dimension_override_by_name(axis.dim_param or "none", 8)
folder = tempfile.TemporaryDirectory()
options.optimized_model_filepath = f"{folder.name}/optimised.onnx"
session = onnxruntime.InferenceSession(graph, options, providers=[CUDA])
if CUDA not in session.get_providers():
    sys.exit("the CUDA provider did not start")
found = [
    f"{node.op_type} {node.name}"
    for part in session.get_provider_graph_assignment_info()
    for node in part.get_nodes()
    if part.ep_name != CUDA or node.op_type in ("If", "Loop", "Scan")
]
optimised = onnx.load(options.optimized_model_filepath).graph
found += [f"{n.op_type} {n.name}" for n in optimised.node if n.op_type == "MemcpyToHost"]
print(json.dumps(found))
