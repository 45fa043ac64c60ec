"""Settings of the Evidential Turing Process."""

from pydantic import Field

from viewfuse_training.options import Options


class ETPSettings(Options):
    """The `[etp]` table."""

    epochs: int | None = Field(None, ge=1)
    """Passes over the rows. If unset, it follows from their number."""
    batch_rows: int = Field(128, ge=2)
    learning_rate: float = Field(4e-3, gt=0)
    weight_decay: float = Field(0.1, ge=0)
    hidden: int = Field(128, ge=1)
    """Units in each view's variational layer."""
    memory_cells: int = Field(20, ge=0)
    """R. With 0 there is no memory."""
    kl_weight: float = Field(0.3, gt=0)
    """The most that one nat of KL per weight may cost, in nats per row."""
    draws: int = Field(32, ge=2, le=4096)
    """Fixed draws of the weights and the memory in the artifact."""
