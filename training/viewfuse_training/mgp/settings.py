"""Settings of the Multi-view Gaussian Process."""

from typing import Literal

from pydantic import Field

from viewfuse_training.options import Options

FusionRule = Literal["entropy", "product", "mean"]


class PaperSettings(Options):
    """The `[mgp.paper]` table: the recipe of Jung et al. (2022)."""

    alpha_epsilon: float = Field(1e-7, gt=0, lt=1)
    beta: float = Field(1.0, gt=0)
    inducing_points: int = Field(200, ge=1)
    epochs: int = Field(200, ge=1)
    batch_size: int = Field(200, ge=1)
    learning_rate: float = Field(1e-1, gt=0)
    final_learning_rate: float = Field(1e-4, gt=0)
    lengthscale: float | None = Field(None, gt=0)
    """Where the lengthscales start; by default at std·√D."""
    fusion: FusionRule = "entropy"


class MGPSettings(Options):
    """The `[mgp]` table."""

    fitter: Literal["closed_form", "paper"] = "closed_form"
    basis_points: int = Field(4096, ge=2)
    """The most points behind each expert's mean."""
    variance_points: int = Field(192, ge=1)
    """The most points behind each expert's variance."""
    draws: int = Field(64, ge=2, le=100_000)
    paper: PaperSettings = PaperSettings()
