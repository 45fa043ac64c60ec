"""Check one encoder or stem in onnxruntime."""

import io
import warnings

import numpy as np
import onnxruntime as ort
import torch

from tests.support.cuda import nodes_on_cpu


def assert_exports(module, inputs, atol=1e-4):
    """The graph equals torch on any batch, also beside a missing view's row of zeros.

    On a GPU, it leaves nothing to the CPU.
    """
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (inputs[:2],),
            file,
            dynamo=False,
            opset_version=18,
            input_names=["view"],
            dynamic_axes={"view": {0: "rows"}},
        )
    assert nodes_on_cpu(file.getvalue()) == []
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(file.getvalue(), options, providers=["CPUExecutionProvider"])
    inputs = torch.cat([torch.zeros_like(inputs[:1]), inputs])
    with torch.no_grad():
        alone = torch.cat([module(row) for row in inputs.split(1)]).numpy()
        np.testing.assert_allclose(module(inputs), alone, atol=atol)
    assert np.isfinite(alone).all()
    for rows in (slice(0, 1), slice(3, 4), slice(4, 6), slice(0, 7), slice(None)):
        (found,) = session.run(None, {"view": inputs[rows].numpy()})
        np.testing.assert_allclose(found, alone[rows], atol=atol)
