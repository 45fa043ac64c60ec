"""What `update` needs from a trained MGP, as named arrays for a safetensors file."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from viewfuse.batch import Array
from viewfuse_training.experts.gp.closed_form.design.choice import Design
from viewfuse_training.experts.gp.closed_form.posterior import Sums
from viewfuse_training.experts.gp.closed_form.sums import pack, unpack
from viewfuse_training.experts.gp.kernel import Metric, Pieces, Shape
from viewfuse_training.job import Rows

POINTS = "points."
"""What the names of the basis points' arrays begin with."""
_SHAPES: tuple[Shape, ...] = ("rbf", "matern")


@dataclass(frozen=True)
class State:
    design: Design
    sample: Rows
    points: Rows
    others: list[Sums] | None
    """The sums over all rows that are not in the sample."""
    gates: dict[str, Tensor]
    """`Gates.offsets`."""
    grouped: bool

    def to_arrays(self) -> dict[str, Array]:
        design = self.design
        tensors = {
            "shapes": torch.tensor([_SHAPES.index(shape) for shape in design.shapes]),
            "noises": torch.tensor(design.noises, dtype=torch.float64),
            "roots": torch.tensor([metric.root for metric in design.metrics]),
            **({} if design.mix is None else {"mix": design.mix}),
            **({} if design.learnt_groups is None else {"learnt_groups": design.learnt_groups}),
            "grouped": torch.tensor([self.grouped]),
            **{f"gates.{name}": value for name, value in self.gates.items()},
        }
        for view, metric in enumerate(design.metrics):
            tensors[f"centre.{view}"], tensors[f"gain.{view}"] = metric.centre, metric.gain
            if metric.pieces:
                tensors[f"pieces.{view}"] = metric.pieces.table
        for expert, sums in enumerate(self.others or ()):
            tensors[f"gram.{expert}"], tensors[f"moment.{expert}"] = pack(sums)
        arrays = {name: np.ascontiguousarray(t.detach().cpu()) for name, t in tensors.items()}
        return arrays | self.sample.to_arrays() | self.points.to_arrays(POINTS)

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, Array], sample: Rows, points: Rows, device: torch.device
    ) -> "State":
        stored = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        pieces = {k: Pieces(v) for k, v in stored.items() if k.startswith("pieces.")}
        metrics = [
            Metric(
                stored[f"centre.{view}"], stored[f"gain.{view}"], root, pieces.get(f"pieces.{view}")
            )
            for view, root in enumerate(stored["roots"].tolist())
        ]
        shapes = [_SHAPES[index] for index in stored["shapes"].tolist()]
        others = [
            unpack(stored[f"gram.{expert}"], stored[f"moment.{expert}"])
            for expert in range(len(shapes))
            if f"gram.{expert}" in stored
        ]
        return cls(
            Design(
                metrics,
                shapes,
                stored["noises"].tolist(),
                stored.get("mix"),
                stored.get("learnt_groups"),
            ),
            sample.to(device),
            points.to(device),
            others or None,
            {k.removeprefix("gates."): v for k, v in stored.items() if k.startswith("gates.")},
            bool(stored["grouped"]),
        )
