"""Optimise the graph on stdin into a file, and name the nodes that CUDA leaves to the CPU."""

import json
import sys

import onnxruntime

CUDA = "CUDAExecutionProvider"

options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
options.optimized_model_filepath = sys.argv[1]
session = onnxruntime.InferenceSession(sys.stdin.buffer.read(), options, providers=[CUDA])
if CUDA not in session.get_providers():
    sys.exit("the CUDA provider did not start")
parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name != CUDA]
print(json.dumps([node.name for part in parts for node in part.get_nodes()]))
