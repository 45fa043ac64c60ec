"""Open a stored graph at its measures, so that it can be given a new head."""

import onnx
import torch
from torch import Tensor, nn

from viewfuse.artifact.manifest import Manifest
from viewfuse_training.calibration.signals import Measures
from viewfuse_training.export.graph import HEAD
from viewfuse_training.export.tracing import append, trace

_FORMAT_1 = "format1/"
_OLD_HEAD = (
    *("ood_score", "conflict_score", "view_ood_score", "label", "view_label"),
    *("ood", "conflict", "view_ood", "prediction_set"),
)


def without_head(content: bytes, manifest: Manifest) -> onnx.ModelProto:
    """The graph's body, whose outputs include the fields of `Measures`."""
    model = onnx.load_from_string(content)
    graph = model.graph
    made_by_head = {
        name for node in graph.node if node.name.startswith(HEAD) for name in node.output
    }
    if not made_by_head:
        return _from_format_1(model, len(manifest.views))
    for entries in (graph.node, graph.initializer, graph.output):
        # Deleting in place spares a copy of every weight.
        for index in reversed(range(len(entries))):
            if entries[index].name.startswith(HEAD) or entries[index].name in made_by_head:
                del entries[index]
    listed = {output.name for output in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=n) for n in Measures._fields if n not in listed)
    return model


class _ScoresAsMeasures(nn.Module):
    """A graph of format 1 has no separate head. Its scores rise with its signals, and stand in."""

    def forward(
        self, ood: Tensor, conflict: Tensor, own: Tensor, label: Tensor, tops: Tensor, has: Tensor
    ) -> dict[str, Tensor]:
        dissents = (tops != label.unsqueeze(1)).float()
        return {
            "signals": torch.cat([ood.unsqueeze(1), conflict.unsqueeze(1), own], dim=1),
            # One ordinary row in this many shows as much conflict.
            "conflict_odds": 10 ** conflict.clamp(max=30).unsqueeze(1) * dissents,
            "given": has.float(),
            "trusted": has.float() * 1,
            "favourites": tops + 0,
        }


def _from_format_1(model: onnx.ModelProto, views: int) -> onnx.ModelProto:
    graph = model.graph
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [_FORMAT_1 + name if name in _OLD_HEAD else name for name in names]
    for index in reversed(range(len(graph.output))):
        if graph.output[index].name in _OLD_HEAD:
            del graph.output[index]
    row, table = torch.zeros(2), torch.zeros(2, views)
    examples = (row, row + 1, table, row.long(), table.long())
    inputs = {_FORMAT_1 + name: value for name, value in zip(_OLD_HEAD, examples, strict=False)}
    append(model, trace(_ScoresAsMeasures(), {**inputs, "present": table == 0}), _FORMAT_1)
    return model
