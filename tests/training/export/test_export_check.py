"""A graph that differs from its model is never packaged."""

import pytest
import torch

from tests.support.synthetic import blobs
from viewfuse.errors import TrainingError
from viewfuse_training.calibration.head import Head
from viewfuse_training.export.graph import Body
from viewfuse_training.pipeline import train
from viewfuse_training.settings import Settings


def frozen_size(output, present):
    return output + (len(present) != 3) * 0.1


def frozen_mask(output, present):
    return output if present[0].all() and not present[-1].all() else ~output


@pytest.mark.parametrize(
    ("stage", "name", "fault"), [(Body, "variance", frozen_size), (Head, "ood", frozen_mask)]
)
def test_what_tracing_froze_is_caught_and_its_warning_shown(monkeypatch, stage, name, fault):
    forward = stage.forward

    def faulty(self, *inputs):
        outputs = forward(self, *inputs)
        return outputs | {name: fault(outputs[name], inputs[-1])}

    monkeypatch.setattr(stage, "forward", faulty)
    with pytest.warns(torch.jit.TracerWarning), pytest.raises(TrainingError, match=f"'{name}'"):
        train(blobs(60), device="cpu")


@pytest.mark.parametrize("method", ["mgp", "etp"])
def test_tracing_our_models_gives_no_warning(recwarn, method):
    train(blobs(60), Settings(method=method), device="cpu")
    assert not [
        w for w in recwarn if "torch" in w.filename or w.category is torch.jit.TracerWarning
    ]
