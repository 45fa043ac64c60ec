"""Settings of the Evidential Turing Process."""

from pydantic import Field

from viewfuse_training.options import Options


class ETPSettings(Options):
    """The `[etp]` table."""

    epochs: int | None = Field(None, ge=1)
    """Passes over the rows: by default 30, or 20 with a trained encoder. Large data gets fewer,
    for about 3,000 steps and at least 2 epochs. Small data of C classes gets more, for at least
    60 + 3·C steps (up to 600)."""
    batch_rows: int = Field(128, ge=2)
    """The rows of a minibatch."""
    learning_rate: float = Field(4e-3, gt=0)
    """AdamW's peak rate, after a 5% warm-up and before a cosine decay."""
    weight_decay: float = Field(0.1, ge=0)
    """AdamW's decay of the weight matrices."""
    hidden: int = Field(128, ge=1)
    """Units in each view's variational layer."""
    memory_cells: int = Field(20, ge=0)
    """R, the cells of the memory. With 0 there is none."""
    kl_weight: float = Field(0.3, gt=0)
    """The most that one nat of KL per weight may cost, in nats per row."""
    draws: int = Field(32, ge=2, le=4096)
    """Fixed draws of the weights and the memory. A prediction's cost grows with them."""
