"""Find the nodes of a graph that onnxruntime would have to move from a GPU to the CPU."""

import onnx
from onnx import TensorProto

FLOATS = {TensorProto.FLOAT, TensorProto.DOUBLE}
NUMBERS = FLOATS | {TensorProto.INT32, TensorProto.INT64}
EVERY_TYPE = NUMBERS | {TensorProto.BOOL, TensorProto.UINT8}

# At opset 18, by the CUDA section of onnxruntime's docs/OperatorKernels.md.
_GROUPS = [
    (
        EVERY_TYPE,
        "Cast Concat ConstantOfShape Expand Flatten Gather GatherElements Identity Reshape "
        "ScatterElements ScatterND Shape Slice Split Squeeze Transpose Trilu Unsqueeze",
    ),
    (
        NUMBERS,
        "Abs Add CumSum Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Pow Range "
        "ReduceMax ReduceMin ReduceSum Sign Sub Tile TopK Where",
    ),
    (
        FLOATS,
        "ArgMax ArgMin AveragePool BatchNormalization Conv Einsum Erf Exp Floor Gemm "
        "GlobalAveragePool IsNaN LayerNormalization Log LogSoftmax LSTM MatMul MaxPool Pad "
        "Reciprocal ReduceL2 ReduceLogSumExp ReduceMean ReduceProd Relu Resize Sigmoid Softmax "
        "Softplus Sqrt Tanh",
    ),
    (FLOATS | {TensorProto.INT64}, "Clip"),
    (NUMBERS | {TensorProto.BOOL}, "Equal"),
    ({TensorProto.BOOL}, "And Not Or"),
]
KERNELS = {name: types for types, names in _GROUPS for name in names.split()}


def without_cuda_kernel(content):
    """Such nodes as "Operator(TYPE)". Those on constants alone are folded away, and pass."""
    model = onnx.load_from_string(content)
    graph = model.graph
    types = {weights.name: weights.data_type for weights in graph.initializer}
    inferred = onnx.shape_inference.infer_shapes(model).graph
    for value in (*inferred.input, *inferred.value_info, *inferred.output):
        types[value.name] = value.type.tensor_type.elem_type
    varying, found = {value.name for value in graph.input}, set()
    for node in graph.node:
        if varying.intersection(node.input):
            varying.update(node.output)
            kind = types.get(node.input[node.op_type == "Where"], TensorProto.UNDEFINED)
            if kind not in KERNELS.get(node.op_type, ()):
                found.add(f"{node.op_type}({TensorProto.DataType.Name(kind)})")
    return sorted(found)
