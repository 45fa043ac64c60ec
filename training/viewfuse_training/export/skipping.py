"""Put each image and text network under an `If`, so that it runs only for a batch with its view."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import onnx
import torch
from onnx import numpy_helper, parser
from torch import Tensor, nn

from viewfuse.batch import Array
from viewfuse_training.encoders.convolutional import LeNet5, ResNet18
from viewfuse_training.encoders.pretrained import ImageStem, TextStem
from viewfuse_training.encoders.recurrent import LSTM

COSTLY = (LeNet5, ResNet18, LSTM, ImageStem, TextStem)
"""A branch makes a GPU wait for its condition, which the other encoders would not repay."""
_ENCODED = "encoded_"

Tracer = Callable[[nn.Module, Mapping[str, Tensor]], onnx.ModelProto]


def trace_skipping(trace: Tracer, body: nn.Module, inputs: Mapping[str, Tensor]) -> onnx.ModelProto:
    """`trace(body, inputs)`, with the branches. `inputs` are the views in order, then `present`."""
    views = list(inputs)[:-1]
    if len(views) == 1 or not any(isinstance(module, COSTLY) for module in body.modules()):
        return trace(body, inputs)
    exposed = _WithEncodings(body).eval()
    model = trace(exposed, inputs)
    # A missing view's input is zeros. Its features stay what the network makes of those, so that
    # no part of a row's answer depends on the rows beside it.
    blank = [torch.zeros_like(inputs[view][:1]) for view in views]
    with torch.no_grad():
        outputs = exposed(*blank, torch.ones_like(inputs["present"][:1]))
    for output in [o for o in model.graph.output if o.name.startswith(_ENCODED)]:
        model.graph.output.remove(output)
        _branch(model.graph, output.name, outputs[output.name].numpy(), views)
    return model


class _WithEncodings(nn.Module):
    """Adds the networks' features to the outputs, which gives them names in the graph."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        encoded: list[Tensor] = []
        hooks = [
            module.register_forward_hook(lambda _module, _inputs, output: encoded.append(output))
            for module in self.body.modules()
            if isinstance(module, COSTLY)
        ]
        try:
            outputs = self.body(*inputs)
        finally:
            for hook in hooks:
                hook.remove()
        return {**outputs, **{f"{_ENCODED}{index}": e for index, e in enumerate(encoded)}}


def _branch(graph: onnx.GraphProto, name: str, blank: Array, views: list[str]) -> None:
    """Move all that serves only the tensor `name` into a branch, whose other side gives `blank`."""
    inside, private = _serving_only(graph, name)
    nodes = [graph.node[index] for index in inside]
    (view,) = {views.index(read) for node in nodes for read in node.input if read in views}
    weights = [weight for weight in graph.initializer if weight.name in private]
    nodes[-1].output[:] = [f"{name}_run" if out == name else out for out in nodes[-1].output]

    # In the second branch `has` is all zeros, and gives `blank` its rows with no traced size.
    test = parser.parse_graph(f"""test () => () {{
        {name}_view = Constant <value_ints = [{view}]> ()
        {name}_zero = Constant <value_float = 0.0> ()
        {name}_present = Cast <to = {onnx.TensorProto.FLOAT}> (present)
        {name}_has = Gather <axis = 1> ({name}_present, {name}_view)
        {name}_most = ReduceMax <keepdims = 0> ({name}_has)
        {name}_needed = Greater ({name}_most, {name}_zero)
        {name} = If ({name}_needed) <
            then_branch = run () => (float[rows, {blank.shape[1]}] {name}_run) {{}},
            else_branch = skip () => (float[rows, {blank.shape[1]}] {name}_skip) {{
                {name}_skip = Add ({name}_has, {name}_blank)
            }}>
    }}""")
    run, skip = (side.g for side in test.node[-1].attribute)
    run.node.extend(nodes)
    run.initializer.extend(weights)
    skip.initializer.append(numpy_helper.from_array(blank, f"{name}_blank"))
    for index in reversed(inside):
        del graph.node[index]
    for offset, new in enumerate(test.node, inside[-1] + 1 - len(inside)):
        graph.node.insert(offset, new)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in private:
            del graph.initializer[index]


def _serving_only(graph: onnx.GraphProto, name: str) -> tuple[list[int], set[str]]:
    """The positions of the nodes that only `name` needs, and the tensors that only they read."""
    readers = defaultdict(set, {output.name: {-1} for output in graph.output})
    for index, node in enumerate(graph.node):
        # An earlier branch may share weights with this one.
        for reader in (node, *(inner for side in node.attribute for inner in side.g.node)):
            for read in reader.input:
                readers[read].add(index)
    inside: set[int] = set()
    for index in reversed(range(len(graph.node))):
        made = graph.node[index].output
        users = set().union(*(readers[tensor] for tensor in made if tensor))
        if name in made or (users and users <= inside):
            inside.add(index)
    return sorted(inside), {read for read, users in readers.items() if users and users <= inside}
