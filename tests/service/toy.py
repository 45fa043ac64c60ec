"""Artifacts with a hand-written graph. They need no training, and can be made slow or faulty."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from viewfuse.artifact.manifest import Calibration, Manifest, Probe
from viewfuse.artifact.store import GRAPH, write_artifact
from viewfuse.data.apply.decoder import Decoder
from viewfuse.runtime.session import Session
from viewfuse.schema.views.vector import VectorView

VECTORS = (
    VectorView(name="a", width=4),
    VectorView(name="b", width=3),
    VectorView(name="c", width=1),
)
ROW = {"a": [0.1, 0.2, 0.3, 0.4], "b": [0.5, -0.6, 0.7], "c": [0.9]}
POISON = -777.0
"""A view whose mean is this makes the graph give NaN."""

_BODY = """
    seen = Cast<to=1>(present)
    squashed = Tanh(means)
    signal = Mul(squashed, seen)
    clean = MatMul(signal, weights)
    poisoned = Equal(means, poison)
    taints = Where(poisoned, nan, zero)
    taint = ReduceSum(taints, columns)
    logits = Sum(clean, taint, toil)
    probabilities = Softmax(logits)
    label = ArgMax<axis=1, keepdims=0>(probabilities)
    variance = Mul(probabilities, tenth)
    uncertainty = ReduceMax<keepdims=0>(variance, columns)
    count = ReduceSum(seen, columns)
    view_weights = Div(seen, count)
    view_ood_score = Abs(signal)
    view_ood = Greater(view_ood_score, high)
    ood_score = ReduceMax<keepdims=0>(view_ood_score, columns)
    ood = Greater(ood_score, high)
    conflict_score = ReduceMean<keepdims=0>(signal, columns)
    conflict = Greater(conflict_score, tenth)
    prediction_set = Greater(probabilities, tenth)
    positive = Greater(signal, zero)
    view_label = Cast<to=7>(positive)
"""
_OUTPUTS = (
    "int64[N] label, float[N,C] probabilities, float[N,C] variance, float[N] uncertainty, "
    "float[N,V] view_weights, bool[N] ood, float[N] ood_score, bool[N] conflict, "
    "float[N] conflict_score, bool[N,C] prediction_set, int64[N,V] view_label, "
    "bool[N,V] view_ood, float[N,V] view_ood_score"
)


def toy_graph(views=VECTORS, classes=3, seed=0, toil=0):
    """Each view counts by its mean. `toil` adds that many 256 × 256 products to each row."""
    inputs, lines = [], []
    for index, view in enumerate(views):
        element = {"float64": "double"}.get(view.dtype, view.dtype)
        inputs.append(f"{element}[N,{','.join(map(str, view.shape))}] view_{index}")
        lines += [
            f"cast{index} = Cast<to=11>(view_{index})",
            f"flat{index} = Flatten(cast{index})",
            f"mean{index} = ReduceMean(flat{index}, columns)",
        ]
    lines.append(f"wide = Concat<axis=1>({', '.join(f'mean{i}' for i in range(len(views)))})")
    lines += ["means = Cast<to=1>(wide)", "tame = Tanh(means)", "t0 = MatMul(tame, spread)"]
    lines += [f"t{step + 1} = MatMul(t{step}, identity)" for step in range(toil)]
    lines += [f"spent = ReduceMean(t{toil}, columns)", "toil = Mul(spent, zero)"]
    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]>\n'
        f"toy ({', '.join(inputs)}, bool[N,{len(views)}] present) => ({_OUTPUTS})"
        + "{"
        + "\n".join(lines)
        + _BODY
        + "}"
    )
    floats = {
        "weights": 3 * np.random.default_rng(seed).normal(size=(len(views), classes)),
        "spread": np.ones((len(views), 256)),
        **({"identity": np.eye(256)} if toil else {}),
        **{"poison": POISON, "nan": np.nan, "zero": 0, "tenth": 0.1, "high": 0.99},
    }
    constants = {name: np.asarray(value, np.float32) for name, value in floats.items()}
    constants["columns"] = np.array([1])
    model.graph.initializer.extend(numpy_helper.from_array(v, n) for n, v in constants.items())
    onnx.checker.check_model(model)
    return model.SerializeToString()


def write_toy(folder, *, views=VECTORS, example=ROW, classes=("x", "y", "z"), files=None, **graph):
    files = {GRAPH: toy_graph(views, len(classes), **graph), **(files or {})}
    batch = Decoder(views, files).from_instances([example])
    probabilities = Session(files[GRAPH], batch, "cpu", 1).run(batch)["probabilities"][0]
    manifest = Manifest(
        method="toy",
        graph_takes_gaps=False,
        views=views,
        classes=classes,
        calibration=Calibration(ood_rate=0.05, conflict_rate=0.05, coverage=0.95, rows=100),
        seed=0,
        settings={},
        libraries={},
        figures={},
        probes=(Probe(instance=example, probabilities=probabilities.tolist()),),
    )
    return write_artifact(folder, manifest, files)


def random_rows(count, seed=0):
    """Instances of `VECTORS`, each with some of the views."""
    draws = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        kept = draws.permutation(len(VECTORS))[: draws.integers(1, len(VECTORS) + 1)]
        rows.append({VECTORS[i].name: draws.normal(size=VECTORS[i].width).tolist() for i in kept})
    return rows
