"""A graph that differs from its model is never packaged."""

import pytest
import torch

from tests.support.synthetic import blobs
from viewfuse.errors import TrainingError
from viewfuse_training.export.graph import ServedModel
from viewfuse_training.pipeline import train
from viewfuse_training.settings import Settings

POSITIONS = {"variance": 2, "ood": 5}


def frozen_size(output, present):
    return output + (len(present) != 3) * 0.1


def frozen_mask(output, present):
    return output if present[0].all() and not present[-1].all() else ~output


@pytest.mark.parametrize(("name", "fault"), [("variance", frozen_size), ("ood", frozen_mask)])
def test_what_tracing_froze_is_caught_and_its_warning_shown(monkeypatch, name, fault):
    forward = ServedModel.forward

    def faulty(self, *inputs):
        outputs = list(forward(self, *inputs))
        outputs[POSITIONS[name]] = fault(outputs[POSITIONS[name]], inputs[-1])
        return tuple(outputs)

    monkeypatch.setattr(ServedModel, "forward", faulty)
    with pytest.warns(torch.jit.TracerWarning), pytest.raises(TrainingError, match=f"'{name}'"):
        train(blobs(60), device="cpu")


@pytest.mark.parametrize("method", ["mgp", "etp"])
def test_tracing_our_models_gives_no_warning(recwarn, method):
    train(blobs(60), Settings(method=method), device="cpu")
    assert not [
        w for w in recwarn if "torch" in w.filename or w.category is torch.jit.TracerWarning
    ]
