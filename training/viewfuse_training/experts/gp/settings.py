"""Settings of the Multi-view Gaussian Process."""

from typing import Literal

from pydantic import Field

from viewfuse_training.options import Options

FusionRule = Literal["entropy", "product", "mean"]


class PaperSettings(Options):
    """The `[mgp.paper]` table: the recipe of Jung et al. (2022)."""

    alpha_epsilon: float = Field(1e-7, gt=0, lt=1)
    """α_ε, the Dirichlet prior behind the targets."""
    beta: float = Field(1.0, gt=0)
    """β, the weight of the KL term."""
    inducing_points: int = Field(200, ge=1)
    """M, the inducing points of each expert."""
    epochs: int = Field(200, ge=1)
    """Passes over the rows."""
    batch_size: int = Field(200, ge=1)
    """The rows of a minibatch."""
    learning_rate: float = Field(1e-1, gt=0)
    """Adam's first rate."""
    final_learning_rate: float = Field(1e-4, gt=0)
    """Adam's last rate."""
    lengthscale: float | None = Field(None, gt=0)
    """Where the lengthscales start; by default at std·√D."""
    fusion: FusionRule = "entropy"
    """How the experts are weighed."""


class MGPSettings(Options):
    """The `[mgp]` table."""

    fitter: Literal["closed_form", "paper"] = "closed_form"
    """Solve in closed form, or follow the paper's recipe."""
    basis_points: int = Field(4096, ge=2)
    """The most points behind each expert's mean. A prediction's cost grows in proportion."""
    variance_points: int = Field(192, ge=1)
    """The most points behind each expert's variance. Its cost grows as their square."""
    trees: bool = True
    """Whether trees may join the experts that read plain columns, if held-out rows favour them."""
    draws: int = Field(64, ge=2, le=100_000)
    """Draws for E[π] and V[π], with the paper's fitter. The default one needs none."""
    paper: PaperSettings = PaperSettings()
