"""Join stems, method and head, and export them as one ONNX graph."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from viewfuse.inputs.batch import Batch
from viewfuse.predictions import OUTPUTS
from viewfuse_training.calibration.head import Head
from viewfuse_training.prepare.scaler import Scaler
from viewfuse_training.progress import Progress

OPSET = 18
IR_VERSION = 8


class ServedModel(nn.Module):
    """From each view's raw input, and last the mask of present views, to every output."""

    def __init__(self, stems: Sequence[nn.Module], model: nn.Module, head: Head) -> None:
        super().__init__()
        self.stems, self.model, self.head = nn.ModuleList(stems), model, head
        # Each operator has a fixed cost, so the views that are scaled alike share one pass.
        scalers = {view: stem for view, stem in enumerate(stems) if isinstance(stem, Scaler)}
        self.joined = list(scalers) if len(scalers) > 1 else []
        self.scaler = Scaler(*(scalers[v].specs[0] for v in self.joined)) if self.joined else None
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        present = inputs[-1].float()
        scaled = {}
        if self.scaler is not None:
            together = self.scaler(torch.cat([inputs[view] for view in self.joined], dim=1))
            scaled = dict(zip(self.joined, together.split(self.scaler.widths, dim=1), strict=True))
        features = [
            scaled[view] if view in scaled else stem(inputs[view])
            for view, stem in enumerate(self.stems)
        ]
        return self.head(self.model(features, present), present)

    @torch.no_grad()
    def run(self, batch: Batch) -> dict[str, Tensor]:
        """The outputs by name, as torch computes them."""
        return dict(zip((*OUTPUTS, "variance_parts"), self(*_tensors(batch)), strict=False))


def export_graph(module: ServedModel, example: Batch, progress: Progress | None = None) -> bytes:
    """`example` needs two rows or more, since a batch of one gets baked into the graph."""
    inputs = [f"view_{index}" for index in range(len(example.inputs))] + ["present"]
    outputs = module.run(example)
    buffer = io.BytesIO()
    with warnings.catch_warnings(record=True) as caught, torch.no_grad():
        warnings.simplefilter("always")
        # The tracing exporter is deprecated, but it needs no further library and is much faster.
        warnings.simplefilter("ignore", DeprecationWarning)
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
    _report(caught, progress or Progress())
    model = onnx.load_from_string(buffer.getvalue())
    model.ir_version = IR_VERSION
    for output in model.graph.output:
        axes = output.type.tensor_type.shape.dim
        for axis, size in zip(axes[1:], outputs[output.name].shape[1:], strict=False):
            axis.dim_value = size
    return bytes(model.SerializeToString())


def _report(caught: list[warnings.WarningMessage], progress: Progress) -> None:
    """The tracer warns of every size that Python reads. In a library that is nearly always a check
    of an argument, and gets one line; in our own code it is a fault."""
    places = {(Path(w.filename), w.lineno): w for w in caught}
    foreign = []
    for (path, line), warning in places.items():
        if {"torch", "transformers"} & set(path.parts):
            foreign.append(f"{path.name}:{line}")
        else:
            warnings.warn_explicit(warning.message, warning.category, str(path), line)
    if foreign:
        progress.note(
            f"tracing warned in library code ({', '.join(foreign)}); the graph is checked against "
            "the model on other rows before it is saved"
        )


def _tensors(batch: Batch) -> tuple[Tensor, ...]:
    return tuple(torch.tensor(array) for array in (*batch.inputs, batch.present))
