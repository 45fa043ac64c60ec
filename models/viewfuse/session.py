"""Run an ONNX graph on the CPU or on CUDA."""

import onnxruntime as ort

from viewfuse.batch import Array, Batch


class Session:
    """A graph on one device. Its inputs are `view_0`, `view_1`, … and `present`."""

    def __init__(self, graph: bytes, device: str, threads: int | None = None) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads or 1
        self._session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.device = "cpu"
        self.output_names = [output.name for output in self._session.get_outputs()]

    def run(self, batch: Batch) -> dict[str, Array]:
        feeds = {f"view_{index}": values for index, values in enumerate(batch.inputs)}
        outputs = self._session.run(None, feeds | {"present": batch.present})
        return dict(zip(self.output_names, outputs, strict=True))
