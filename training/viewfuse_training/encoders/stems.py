"""The frozen first step of every view: scaling, or a pretrained network."""

import math
from pathlib import Path

from torch import nn

from viewfuse.artifact.manifest import ViewKind, ViewSpec
from viewfuse.batch import Array
from viewfuse.data.dataset import ViewData
from viewfuse.errors import DataError, SettingsError
from viewfuse.schema.terms import TERMS_PER_WORD, term_ids
from viewfuse.schema.tokens import check_text
from viewfuse_training.encoders import pretrained
from viewfuse_training.encoders.checkpoint import ModelFiles
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.shapes import choose_shape
from viewfuse_training.encoders.tokens import learn_tokenizer
from viewfuse_training.encoders.trainable import TRAINABLE
from viewfuse_training.prepare.scaler import vector_stem

DEFAULTS = {"image": "lenet5", "text": "tfidf"}
"""They need no download."""
NETWORK_TOKENS, TFIDF_WORDS = 128, 512
"""Where a text is cut unless the settings say. A word costs `tfidf` far less than a network."""


def describe_media(
    name: str, position: int, sample: ViewData, settings: EncoderSettings
) -> tuple[ViewSpec, dict[str, bytes]]:
    """The spec of an image or text view, and its files by role (`tokenizer{position}.json`)."""
    encoder = settings.views.get(name, DEFAULTS[sample.kind])
    checkpoint = _find_checkpoint(name, sample.kind, encoder)
    shape, role, files = None, None, {}
    if sample.kind == "image":
        shape = _image_shape(name, sample.values, settings.image_size, checkpoint)
        width = math.prod(shape)
    elif encoder == "tfidf":
        width = _terms_width(name, sample.values, settings.max_tokens or TFIDF_WORDS)
    else:
        role, tokens = f"tokenizer{position}.json", settings.max_tokens or NETWORK_TOKENS
        files[role], width = _tokenizer(name, sample.values, tokens, checkpoint)
    spec = ViewSpec(
        name=name,
        kind=sample.kind,
        width=width,
        image_shape=shape,
        tokenizer=role,
        encoder=encoder,
        encoder_sha256=checkpoint.digest() if checkpoint else None,
        encoder_revision=checkpoint.commit if checkpoint else None,
        pooling=pretrained.read_pooling(checkpoint) if checkpoint and role else None,
    )
    return spec, files


def build_stem(spec: ViewSpec) -> nn.Module:
    """From the graph input to float features, or to what the view's trainable encoder takes.

    It depends on the spec alone, so that workers and `update` can build it again. Images and
    tokens reach a trainable encoder as they are, which keeps images at one byte a value.
    """
    if spec.encoder is not None:
        checkpoint = _find_checkpoint(spec.name, spec.kind, spec.encoder, spec.encoder_revision)
        if checkpoint:
            return pretrained.pretrained_stem(spec, checkpoint)
    return vector_stem(spec) if spec.kind == "vector" else nn.Identity()


def _find_checkpoint(
    view: str, kind: ViewKind, encoder: str, commit: str | None = None
) -> ModelFiles | None:
    """None for an encoder that is trained from scratch. One that does not suit is refused."""
    own = {"tfidf": "text"} | {name: trainable.kind for name, trainable in TRAINABLE.items()}
    suitable = [name for name in own if own[name] == kind]
    if encoder in suitable:
        return None
    # A bare word is never sent to the Hub: more likely it is a misspelt name of ours.
    located = "/" in encoder or Path(encoder, "config.json").is_file()
    if kind != "vector" and encoder not in own and located:
        checkpoint = ModelFiles(view, encoder, commit)
        pretrained.check_kind(checkpoint, kind)
        return checkpoint
    if kind != "vector":
        suitable.append("a Hugging Face id (owner/name) or a model's folder")
    raise SettingsError(
        f"view '{view}' holds {kind}s: expected as its encoder {', '.join(suitable)}, "
        f"got '{encoder}'"
    )


def _image_shape(
    view: str, images: Array, side: int | None, checkpoint: ModelFiles | None
) -> tuple[int, int, int]:
    shape = choose_shape(view, images, side)
    if checkpoint is None:
        return shape
    side = side or pretrained.native_side(checkpoint)
    return side, side, shape[2]


def _tokenizer(
    view: str, values: Array, tokens: int, checkpoint: ModelFiles | None
) -> tuple[bytes, int]:
    texts = _texts(view, values, tokens)
    if checkpoint is None:
        return learn_tokenizer(texts), tokens
    tokenizer, most_tokens = pretrained.read_tokenizer(checkpoint)
    return tokenizer, min(tokens, most_tokens)


def _terms_width(view: str, values: Array, words: int) -> int:
    """Room for `words`, or for twice the longest text, since every row is padded to the width."""
    most = TERMS_PER_WORD * words
    longest = max(_texts(view, values, words), key=len)
    return min(most, max(2 * len(term_ids(longest, most)), TERMS_PER_WORD * NETWORK_TOKENS))


def _texts(view: str, values: Array, tokens: int) -> list[str]:
    texts = [check_text(view, row, value, tokens) for row, value in enumerate(values)]
    if not any(texts):
        raise DataError(f"view '{view}' has no text in any row", code="empty_view")
    return texts
