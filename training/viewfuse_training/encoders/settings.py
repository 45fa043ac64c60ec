"""Settings of the encoders."""

from pydantic import Field

from viewfuse_training.options import Options


class EncoderSettings(Options):
    """The `[encoders]` table."""

    views: dict[str, str] = Field(default_factory=dict)
    """An encoder's name or a Hugging Face id, by view."""
