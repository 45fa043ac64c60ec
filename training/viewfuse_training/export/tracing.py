"""Turn a torch module into ONNX nodes, and join such stages."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from viewfuse.progress import Progress

OPSET = 18
IR_VERSION = 8


@torch.no_grad()
def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    progress: Progress | None = None,
    padded: Sequence[str] = (),
) -> onnx.ModelProto:
    """The graph of a module that returns its outputs by name, for any number of rows.

    The inputs that are `padded` may have any length along their last axis too.
    """
    outputs = module(*inputs.values())
    buffer, free = io.BytesIO(), {name: {0: "rows"} for name in (*inputs, *outputs)}
    free |= {name: {0: "rows", inputs[name].dim() - 1: f"{name}_length"} for name in padded}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # The tracing exporter is deprecated, but it needs no further library and is much faster.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=free,
        )
    _report(caught, progress or Progress())
    model = onnx.load_from_string(buffer.getvalue())
    model.ir_version = IR_VERSION
    _skip_rejoining(model.graph)
    for output in model.graph.output:
        axes = output.type.tensor_type.shape.dim
        for axis, size in zip(axes[1:], outputs[output.name].shape[1:], strict=False):
            axis.dim_value = size
    return model


def append(model: onnx.ModelProto, stage: onnx.ModelProto, prefix: str) -> None:
    """Add a `stage` whose inputs are named as tensors of `model`. Its own names get `prefix`."""
    graph = stage.graph
    shared = {"", *(value.name for value in (*graph.input, *graph.output))}
    for node in graph.node:
        node.name = prefix + node.name
        for names in (node.input, node.output):
            names[:] = [name if name in shared else prefix + name for name in names]
    for table in graph.initializer:
        table.name = prefix + table.name
    model.graph.node.extend(graph.node)
    model.graph.initializer.extend(graph.initializer)
    model.graph.output.extend(graph.output)


def _skip_rejoining(graph: onnx.GraphProto) -> None:
    """Several steps take all views at once. Where one splits them and the next joins them again,
    let the second read the whole."""

    def axis(node: onnx.NodeProto) -> list[int]:
        return [attribute.i for attribute in node.attribute if attribute.name == "axis"]

    wholes = {(*n.output, *axis(n)): n.input[0] for n in graph.node if n.op_type == "Split"}
    for node in graph.node:
        if node.op_type == "Concat" and (whole := wholes.get((*node.input, *axis(node)))):
            node.op_type, node.input[:] = "Identity", [whole]
            del node.attribute[:]
    read = {name for node in graph.node for name in node.input} | {o.name for o in graph.output}
    for node in [n for n in graph.node if n.op_type == "Split" and read.isdisjoint(n.output)]:
        graph.node.remove(node)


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
