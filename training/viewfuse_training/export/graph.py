"""Join stems, method and head, and export them as one ONNX graph."""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from viewfuse.inputs.batch import Batch
from viewfuse.predictions import OUTPUTS
from viewfuse_training.calibration.head import Head

OPSET = 18
IR_VERSION = 8


class ServedModel(nn.Module):
    """From each view's raw input, and last the mask of present views, to every output."""

    def __init__(self, stems: Sequence[nn.Module], model: nn.Module, head: Head) -> None:
        super().__init__()
        self.stems, self.model, self.head = nn.ModuleList(stems), model, head
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        present = inputs[-1].float()
        features = [stem(raw) for stem, raw in zip(self.stems, inputs[:-1], strict=True)]
        return self.head(self.model(features, present), present)

    @torch.no_grad()
    def run(self, batch: Batch) -> dict[str, Tensor]:
        """The outputs by name, as torch computes them."""
        return dict(zip((*OUTPUTS, "variance_parts"), self(*_tensors(batch)), strict=False))


def export_graph(module: ServedModel, example: Batch) -> bytes:
    """`example` needs two rows or more, since a batch of one gets baked into the graph."""
    inputs = [f"view_{index}" for index in range(len(example.inputs))] + ["present"]
    outputs = module.run(example)
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter is deprecated, but it needs no further library and is much faster.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            _tensors(example),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=inputs,
            output_names=list(outputs),
            dynamic_axes={name: {0: "rows"} for name in (*inputs, *outputs)},
        )
    model = onnx.load_from_string(buffer.getvalue())
    model.ir_version = IR_VERSION
    for output in model.graph.output:
        axes = output.type.tensor_type.shape.dim
        for axis, size in zip(axes[1:], outputs[output.name].shape[1:], strict=False):
            axis.dim_value = size
    return bytes(model.SerializeToString())


def _tensors(batch: Batch) -> tuple[Tensor, ...]:
    return tuple(torch.tensor(array) for array in (*batch.inputs, batch.present))
