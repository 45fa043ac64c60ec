"""Run an artifact's graph with onnxruntime."""
