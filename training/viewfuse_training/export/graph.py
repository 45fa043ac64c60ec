"""Export stems, method and head as one ONNX graph, in which the head can later be replaced."""

from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from viewfuse.batch import Batch
from viewfuse.predictions import FIELDS
from viewfuse.progress import Progress
from viewfuse.schema.views.base import ViewSpec
from viewfuse_training.calibration.head import Head
from viewfuse_training.calibration.signals import Measures, Signals
from viewfuse_training.export.tracing import append, trace
from viewfuse_training.method import Fit
from viewfuse_training.prepare.scaler import Scaler, VectorStem

HEAD = "head/"
"""The names of the head's nodes and tables begin with this."""


class Body(nn.Module):
    """From each view's raw input, and last the mask of present views, to the fused answer."""

    def __init__(self, stems: Sequence[nn.Module], fit: Fit, signals: Signals) -> None:
        super().__init__()
        self.stems, self.signals = nn.ModuleList(stems), signals
        self.model, self.gaps = fit.model, fit.gaps
        # Each operator has a fixed cost, so the views that are scaled alike share one pass.
        scalers = {view: stem for view, stem in enumerate(stems) if isinstance(stem, Scaler)}
        self.joined = list(scalers) if len(scalers) > 1 else []
        self.scaler = Scaler(*(scalers[v].specs[0] for v in self.joined)) if self.joined else None
        self.eval()

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        present = inputs[-1].float()
        read = {}
        if self.scaler is not None:
            scaled, gaps = self.scaler.read(torch.cat([inputs[v] for v in self.joined], dim=1))
            pairs = scaled.split(self.scaler.widths, 1), gaps.split(self.scaler.gap_widths, 1)
            read = dict(zip(self.joined, zip(*pairs, strict=True), strict=True))
        for view, stem in enumerate(self.stems):
            if view not in read and isinstance(stem, VectorStem):
                read[view] = stem.read(inputs[view])
        features = [
            read[view][0] if view in read else stem(inputs[view])
            for view, stem in enumerate(self.stems)
        ]
        if self.gaps is None:
            fused = self.model(features, present)
        else:
            discount = self.gaps(torch.cat([read[view][1] for view in sorted(read)], dim=1))
            fused = discount.applied(self.model(features, present, *discount[:2]))
        parts = {} if fused.variance_parts is None else {"variance_parts": fused.variance_parts}
        return {
            **self.signals(fused, present)._asdict(),
            "variance": fused.variance,
            "uncertainty": fused.variance.sum(1),
            "view_weights": fused.view_weights,
            **parts,
        }


class ExportedModel(nn.Module):
    """The whole graph, in torch."""

    def __init__(self, body: Body, head: Head) -> None:
        super().__init__()
        self.body, self.head = body, head

    @torch.no_grad()
    def run(self, batch: Batch) -> dict[str, Tensor]:
        """The outputs by name."""
        found = self.body(*_inputs(batch).values())
        found |= self.head(*(found[name] for name in Measures._fields))
        return {field.name: found[field.name] for field in FIELDS if field.name in found}


@torch.no_grad()
def export_graph(
    module: ExportedModel,
    views: Sequence[ViewSpec],
    example: Batch,
    progress: Progress | None = None,
) -> bytes:
    """`example` needs two rows or more, since a batch of one gets baked into the graph."""
    inputs = _inputs(example)
    padded = [name for name, spec in zip(inputs, views, strict=False) if spec.is_padded]
    found = module.body(*inputs.values())
    measures = Measures(*(found[name] for name in Measures._fields))
    return with_head(trace(module.body, inputs, progress, padded), module.head, measures)


def with_head(body: onnx.ModelProto, head: Head, example: Measures) -> bytes:
    """The finished graph, whose outputs are an answer's fields."""
    append(body, trace(head, example._asdict()), HEAD)
    outputs = {output.name: output for output in body.graph.output}
    kept = [outputs[field.name] for field in FIELDS if field.name in outputs]
    del body.graph.output[:]
    body.graph.output.extend(kept)
    return bytes(body.SerializeToString())


def _inputs(batch: Batch) -> dict[str, Tensor]:
    views = {f"view_{index}": torch.tensor(values) for index, values in enumerate(batch.inputs)}
    return {**views, "present": torch.tensor(batch.present)}
