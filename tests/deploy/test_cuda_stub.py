"""The check of placement on CUDA can fail, and passes a graph that has kernels."""

from onnx import parser

from tests.support.cuda import nodes_on_cpu, work_on_cpu


def test_only_the_node_with_no_cuda_kernel_is_found():
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]>'
        "g (float[n, 2, 2] x) => (float[n] z) { [one] y = Exp(x) [two] z = Det(y) }"
    )
    assert nodes_on_cpu(model.SerializeToString()) == ["Det two"]


def test_a_branch_is_searched_and_shapes_are_told_from_values():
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
    assert sorted(nodes_on_cpu(model)) == ["Det values", "Gather rows"]
    assert work_on_cpu(model) == ["Det values"]
