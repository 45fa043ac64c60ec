"""What a method must supply. Calibration, export and serving are shared by all methods."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn

from viewfuse.batch import Array
from viewfuse_training.job import Rows


class Fused(NamedTuple):
    """A method's answer for B rows, V views and C classes, before flags and sets.

    Every entry is finite, also for a missing view, where only `view_weights` (0) has a meaning.
    """

    probabilities: Tensor
    """B × C: E[π]."""
    variance: Tensor
    """B × C: V[π]."""
    view_weights: Tensor
    """B × V, adding up to 1."""
    view_logits: Tensor
    """B × V × C: the logits of each view alone. Those of further experts may follow."""
    distance: Tensor
    """B × V: how far each view lies from its training rows, on a log scale with no ceiling."""
    conflict_odds: Tensor
    """B × V: the odds that a view shows another class than the rest, and 0 where it is missing."""
    near: Tensor
    """B × V: about 1 for a view like its training rows, and 0 for one that is far or missing."""
    support: Tensor
    """B × 1: how strongly the views back the top class, before normalising over classes."""
    variance_parts: Tensor | None = None
    """B × 3: reducible, irreducible and data, each summed over classes."""


class Discount(NamedTuple):
    """What the gaps of B rows cost. `fusion.gaps` fits it."""

    kept: Tensor
    """B × E: the share of its evidence that each expert may still claim."""
    shifts: Tensor | None
    """B × V × C: what each view's learnt gaps add to the fused logits, if there are any."""
    weights: Tensor
    """B × V: the factors by which `view_weights` still have to follow what each view has lost."""
    trusted: Tensor
    """B × V: 1 where over half is left of what the view tells about the class, and else 0."""
    rise: Tensor
    """B × V: what is added to each view's distance."""

    def applied(self, fused: Fused) -> Fused:
        """Finish an answer that has used `kept` and `shifts`."""
        weights = fused.view_weights * self.weights
        return fused._replace(
            view_weights=weights / weights.sum(1, keepdim=True),
            distance=fused.distance + self.rise,
            near=fused.near * self.trusted,
        )


class HeldOut(NamedTuple):
    """N training rows, answered as if the model had never seen them."""

    answer: Callable[[Tensor], Fused]
    """From an N × V float mask to the answers with only those views. It is called once for each
    of up to a few hundred masks, so it fuses stored opinions and runs no expert. On the CPU."""
    present: Tensor
    """N × V float: the views that these rows have."""
    labels: Tensor
    """N positions in the classes."""
    groups: Tensor

    @classmethod
    def of(cls, fuse: Callable[..., Fused], rows: Rows, gaps: nn.Module | None) -> "HeldOut":
        """Those of `rows` that stand for ordinary ones, or all if none of them does.

        `fuse` takes a mask of views, and `kept` and `shifts` if there are `gaps`.
        """
        present, labels, groups, sampled, marks = (column.cpu() for column in rows[1:])
        discount = gaps and gaps(marks.float())

        def answer(mask: Tensor) -> Fused:
            return discount.applied(fuse(mask, *discount[:2])) if discount else fuse(mask)

        if sampled.all() or not sampled.any():
            return cls(answer, present, labels, groups)

        def answer_sampled(mask: Tensor) -> Fused:
            fused = answer(present.index_put((sampled,), mask))
            return Fused._make(None if field is None else field[sampled] for field in fused)

        return cls(answer_sampled, present[sampled], labels[sampled], groups[sampled])


@dataclass(frozen=True)
class Fit:
    model: nn.Module
    """`model(features, present, *costs) -> Fused`: the stems' outputs, one per view, a B × V float
    mask, and perhaps a `Discount`'s `kept` and `shifts`. It is on the CPU, in eval mode, draws
    nothing at random and exports to ONNX."""
    gaps: nn.Module | None
    """From `Rows.gaps`, as floats, to a `Discount`. None for a model with no vector."""
    held_out: HeldOut
    figures: dict[str, Any] = field(default_factory=dict)
    """JSON values for the manifest. No timings, since a seed must give the same version."""
    state: dict[str, Array] | None = None
    """What `update` needs, if the method can be updated."""
