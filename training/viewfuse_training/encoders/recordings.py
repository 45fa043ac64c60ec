"""What the encoders of signals and sounds share: a batch's length, and rows to be fitted on."""

from collections.abc import Mapping

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.schema.views.recording import Recording, lengths

ROOM = 2
"""A model takes recordings up to this many times as long as the longest in training."""
FITTED_ROWS, FEWEST_FITTED, FITTED_SAMPLES = 512, 32, 2**24
"""The recordings that an encoder's thresholds and scales are taken from."""


def trim(raw: Tensor, shorten: bool = True) -> tuple[Tensor, Tensor]:
    """The samples up to the end of the batch's longest recording, and 1 for each that is there.

    A missing view's row of zeros has no sample, or it would count as the longest.
    """
    plain = raw.float()
    given = 1 - (plain == 0).float().amin((1, 2), keepdim=True)
    known = torch.where(plain.isnan(), 0, given)
    if not shorten or torch.onnx.is_in_onnx_export():  # For a graph, the runtime trims.
        return raw, known
    longest = last_steps(known.amax(1, keepdim=True)).max().clamp(min=2).long()
    return raw[:, :, :longest], known[:, :, :longest]


def last_steps(counted: Tensor) -> Tensor:
    """B × 1 × 1: each recording's length, given 1 for each of its steps with a sample."""
    return (step_numbers(counted) * counted).amax(2, keepdim=True)


def step_numbers(counted: Tensor) -> Tensor:
    """1, 2, … along the last axis, in the shape of `counted`."""
    return (counted * 0 + 1).cumsum(2)


def fitting_rows(spec: Recording, values: Array, sizes: Array) -> Tensor:
    """The graph's input for some rows, in random order. `sizes` has each row's steps, or 0."""
    most = min(max(FITTED_SAMPLES // (spec.channels * sizes.max()), FEWEST_FITTED), FITTED_ROWS)
    decode, rows = spec.decoder({}), []
    for row in np.random.default_rng(0).permutation(np.flatnonzero(sizes))[:most]:
        try:
            rows.append(decode(values[row : row + 1])[0][0, :, : sizes.max() + 1].copy())
        except InputError as error:
            raise error.at(row=int(row)) from None
    inputs = np.stack(rows)
    return torch.from_numpy(inputs[..., : lengths(inputs).max()])


def with_weights(
    spec: Recording, position: int, arrays: Mapping[str, Tensor]
) -> tuple[Recording, dict[str, bytes]]:
    role = f"encoder{position}.safetensors"
    content = safetensors.torch.save(
        {name: own.contiguous().clone() for name, own in arrays.items()}
    )
    return spec.model_copy(update={"weights": role}), {role: content}


def read_weights(spec: Recording, files: Mapping[str, bytes]) -> dict[str, Tensor]:
    return safetensors.torch.load(files[str(spec.weights)])
