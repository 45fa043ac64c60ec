"""The check of placement on CUDA can fail, and passes a graph that has kernels."""

from onnx import parser

from tests.support.cuda import nodes_on_cpu


def test_only_the_node_with_no_cuda_kernel_is_found():
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]>'
        "g (float[n, 2, 2] x) => (float[n] z) { [one] y = Exp(x) [two] z = Det(y) }"
    )
    assert nodes_on_cpu(model.SerializeToString()) == ["Det two"]
