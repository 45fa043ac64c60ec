"""The check of placement on CUDA can fail, and passes a graph that has kernels."""

from onnx import parser

from tests.support.cuda import nodes_on_cpu


def test_only_the_node_with_no_cuda_kernel_is_found():
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]>'
        "g (float[n, 2, 2] x) => (float[n] z) { [one] y = Exp(x) [two] z = Det(y) }"
    )
    assert nodes_on_cpu(model.SerializeToString()) == ["Det two", "MemcpyToHost Memcpy"]


def test_a_branch_counts_and_arithmetic_on_shapes_is_done_at_loading():
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]>'
        """g (float[n, 2, 2] x, bool wanted) => (float[n] z) <int64[1] first = {0}> {
            [choice] z = If(wanted) <
                then_branch = a () => (float[n] d) { [values] d = Det(x) },
                else_branch = b () => (float[n] zeros) {
                    [shape] s = Shape(x)
                    [rows] r = Gather(s, first)
                    [fill] zeros = ConstantOfShape(r)
                }>
        }"""
    ).SerializeToString()
    assert sorted(nodes_on_cpu(model)) == ["Det values", "If choice"]
