"""The frozen first step of every view: scaling, or a pretrained network."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from viewfuse.batch import Array
from viewfuse.data.dataset import ViewData
from viewfuse.errors import DataError, SettingsError, placed
from viewfuse.schema.terms import TERMS_PER_WORD, term_ids
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.image import ImageView
from viewfuse.schema.views.text import TextView, leading_text
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.encoders import pretrained
from viewfuse_training.encoders.checkpoint import ModelFiles
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.shapes import choose_shape
from viewfuse_training.encoders.signals import describe_signal, signal_stem
from viewfuse_training.encoders.sounds import describe_sound, sound_stem
from viewfuse_training.encoders.tokens import learn_tokenizer
from viewfuse_training.encoders.trainable import TRAINABLE
from viewfuse_training.prepare.scaler import vector_stem

NETWORK_TOKENS, TFIDF_WORDS = 128, 512
"""Where a text is cut unless the settings say. A word costs `tfidf` far less than a network."""


def describe_media(
    name: str, position: int, sample: ViewData, settings: EncoderSettings
) -> tuple[ViewSpec, dict[str, bytes]]:
    """The spec of a view that an encoder reads, and its files by role."""
    media = MEDIA[sample.kind]
    encoder = settings.views.get(name, media.default)
    checkpoint = _find_checkpoint(name, sample.kind, encoder)
    fields = {
        "name": name,
        "missing": sample.missing,
        "encoder": encoder,
        "encoder_sha256": checkpoint.digest() if checkpoint else None,
        "encoder_revision": checkpoint.commit if checkpoint else None,
    }
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(torch.initial_seed()) + position)
        return media.describe(fields, position, sample, settings, checkpoint)


def _describe_image(
    fields: dict[str, Any],
    _: int,
    view: ViewData,
    settings: EncoderSettings,
    checkpoint: ModelFiles | None,
) -> tuple[ViewSpec, dict[str, bytes]]:
    shape = choose_shape(fields["name"], view.values, settings.image_size)
    if checkpoint:
        side = settings.image_size or pretrained.native_side(checkpoint)
        shape = side, side, shape[2]
    return ImageView(**fields, width=math.prod(shape), image_shape=shape), {}


def _describe_text(
    fields: dict[str, Any],
    position: int,
    view: ViewData,
    settings: EncoderSettings,
    checkpoint: ModelFiles | None,
) -> tuple[ViewSpec, dict[str, bytes]]:
    if fields["encoder"] == "tfidf":
        width = _terms_width(fields["name"], view.values, settings.max_tokens or TFIDF_WORDS)
        return TextView(**fields, width=width), {}
    role, tokens = f"tokenizer{position}.json", settings.max_tokens or NETWORK_TOKENS
    tokenizer, width = _tokenizer(fields["name"], view.values, tokens, checkpoint)
    pooling = checkpoint and pretrained.read_pooling(checkpoint)
    return TextView(**fields, width=width, tokenizer=role, pooling=pooling), {role: tokenizer}


class Media(NamedTuple):
    default: str
    """The encoder that needs no download."""
    describe: Callable[..., tuple[ViewSpec, dict[str, bytes]]]
    stem: Callable[[ViewSpec, Mapping[str, bytes]], nn.Module] = lambda *_: nn.Identity()
    """For the encoders that are not pretrained."""
    takes_pretrained: bool = True


MEDIA = {
    "image": Media("lenet5", _describe_image),
    "text": Media("tfidf", _describe_text),
    "signal": Media("rocket", describe_signal, signal_stem, takes_pretrained=False),
    "sound": Media("mel", describe_sound, sound_stem),
}


def build_stem(spec: ViewSpec, files: Mapping[str, bytes] | None = None) -> nn.Module:
    """From the graph input to float features, or to what the view's trainable encoder takes.

    It depends on the spec and its `files` alone, so that workers and `update` can build it again.
    Images and tokens reach a trainable encoder as they are, at one byte a pixel's value.
    """
    if spec.encoder is not None:
        checkpoint = _find_checkpoint(spec.name, spec.kind, spec.encoder, spec.encoder_revision)
        if checkpoint:
            return pretrained.pretrained_stem(spec, checkpoint)
    return (
        vector_stem(spec)
        if isinstance(spec, VectorView)
        else MEDIA[spec.kind].stem(spec, files or {})
    )


def _find_checkpoint(
    view: str, kind: str, encoder: str, commit: str | None = None
) -> ModelFiles | None:
    """None for an encoder that is trained from scratch. One that does not suit is refused."""
    own: dict[str, tuple[str, ...]] = {media.default: (own,) for own, media in MEDIA.items()}
    own |= {name: trainable.kinds for name, trainable in TRAINABLE.items()}
    suitable, pretrainable = (
        [n for n in own if kind in own[n]],
        kind in MEDIA and MEDIA[kind].takes_pretrained,
    )
    if encoder in suitable:
        return None
    # A bare word is never sent to the Hub: more likely it is a misspelt name of ours.
    located = "/" in encoder or Path(encoder, "config.json").is_file()
    if pretrainable and encoder not in own and located:
        checkpoint = ModelFiles(view, encoder, commit)
        pretrained.check_kind(checkpoint, kind)
        return checkpoint
    if pretrainable:
        suitable.append("a Hugging Face id (owner/name) or a model's folder")
    raise SettingsError(
        f"view '{view}' holds {kind}s: expected as its encoder {', '.join(suitable)}, "
        f"got '{encoder}'"
    )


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
    with placed(view=view):
        texts = [leading_text(value, tokens) for value in values]
    if not any(texts):
        raise DataError(f"view '{view}' has no text in any row", code="empty_view")
    return texts
