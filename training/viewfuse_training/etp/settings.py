"""Settings of the Evidential Turing Process."""

from viewfuse_training.options import Options


class ETPSettings(Options):
    """The `[etp]` table."""
