"""Settings of the encoders."""

from pydantic import Field

from viewfuse_training.options import Options


class EncoderSettings(Options):
    """The `[encoders]` table."""

    views: dict[str, str] = Field(default_factory=dict)
    """An encoder's name, a Hub id (`owner/name[@revision]`) or a model's folder, by view."""
    image_size: int | None = Field(None, ge=8, le=1024)
    """The longer side that images are resized to, from 8 to 1,024. By default a pretrained
    model's own size, and for the other encoders that of the training images, up to 64."""
    max_tokens: int | None = Field(None, ge=4, le=8192)
    """Where a text is cut: by default at 128 tokens for a network, and about 512 words for
    `tfidf`. A pretrained model's own limit wins if it is lower."""
    sample_rate: int | None = Field(None, ge=1000, le=96_000)
    """The samples a second that sounds are brought to: by default the rate that nine training files
    in ten reach, up to 16,000. A pretrained model has its own."""
    shift: int = Field(0, ge=0, le=64)
    """Move each training image of `lenet5` or `resnet18` by up to this many pixels."""
    mirror: bool = False
    """Swap left and right in half of the training images of those two encoders."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the rows that train a network for MGP: by default 12, or more if 100 steps need
    more. ETP has `etp.epochs`."""
