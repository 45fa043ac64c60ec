"""Frozen pretrained networks as stems. They give features of unit length."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.text import TextView
from viewfuse_training.encoders.checkpoint import POOLING, PREPROCESSOR, ModelFiles
from viewfuse_training.encoders.tokens import trim_padding
from viewfuse_training.encoders.whisper import WhisperStem


class ImageStem(nn.Module):
    """Normalise the pixels as the model's preprocessor does, and pool its last layer.

    Feature maps are averaged. A transformer gives its first token beside the mean of the others.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, preprocessor: dict[str, Any]) -> None:
        super().__init__()
        self.network = getattr(network, "vision_model", network)  # CLIP has two towers.
        resizes = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}
        normalises = preprocessor.get("do_normalize", True)
        scale = preprocessor.get("rescale_factor", 1 / 255)
        scale = scale if preprocessor.get("do_rescale", True) else 1
        for name, neutral in (("mean", 0.0), ("std", 1.0)):
            values = preprocessor[f"image_{name}"] if normalises else neutral
            self.register_buffer(name, torch.tensor(values) * torch.ones(3) / scale)

    def forward(self, images: Tensor) -> Tensor:
        # A grey image's one channel is broadcast to three.
        pixels = ((images.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        hidden = self.network(pixel_values=pixels, **self.options).last_hidden_state
        if hidden.ndim == 4:
            return _unit(hidden.mean((2, 3)))
        return _unit(torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1))


def _weighted_mean(hidden: Tensor, weights: Tensor, power: float = 1) -> Tensor:
    return (hidden * weights).sum(1) / weights.sum(1) ** power


def _last_token(hidden: Tensor, mask: Tensor) -> Tensor:
    return _weighted_mean(hidden, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True)).float())


POOLINGS: dict[str, tuple[str, Callable[[Tensor, Tensor], Tensor]]] = {
    "cls": ("cls_token", lambda hidden, _: hidden[:, 0]),
    "max": ("max_tokens", lambda hidden, mask: (hidden + 1e9 * (mask - 1)).amax(1)),
    "mean": ("mean_tokens", _weighted_mean),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", partial(_weighted_mean, power=0.5)),
    "weightedmean": ("weightedmean_tokens", lambda h, m: _weighted_mean(h, m * m.cumsum(1))),
    "lasttoken": ("lasttoken", _last_token),
}
"""sentence-transformers' modes in its order, each with the name of its switch in older files."""


class TextStem(nn.Module):
    """The last layer, pooled over the tokens by each of the `pooling` modes, side by side."""

    def __init__(self, network: Any, pooling: Sequence[str]) -> None:
        super().__init__()
        self.network, self.pooling = network, pooling
        self.padding = getattr(network.config, "pad_token_id", None) or 0

    def forward(self, ids: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export() or ids.is_cuda:
            return self._encode(ids)
        # Texts of like length go together, so that little of the work is on padding.
        order = (ids > 0).sum(1).argsort(stable=True)
        return torch.cat([self._encode(ids[rows]) for rows in order.split(8)])[order.argsort()]

    def _encode(self, ids: Tensor) -> Tensor:
        ids = trim_padding(ids)
        # A row with no token attends to one, or it would attend to all of its batch's padding.
        ids = torch.cat([ids[:, :1].clamp(min=0), ids[:, 1:]], 1)
        mask = (ids >= 0).long()
        hidden = self.network(
            input_ids=ids * mask + self.padding * (1 - mask), attention_mask=mask
        ).last_hidden_state
        weights = mask.float().unsqueeze(2)
        return _unit(torch.cat([POOLINGS[mode][1](hidden, weights) for mode in self.pooling], 1))


def read_pooling(checkpoint: ModelFiles) -> tuple[str, ...]:
    """The modes that the model asks for, or the mean if it does not say."""
    config, prefix = checkpoint.json(POOLING), "pooling_mode_"
    modes = config.get("pooling_mode")
    if modes is None:
        switches = {prefix + switch: mode for mode, (switch, _) in POOLINGS.items()}
        modes = [mode for key, mode in switches.items() if config.get(key)]
        modes += [
            k for k, on in config.items() if on and k.startswith(prefix) and k not in switches
        ]
    modes = tuple(map(str, modes if isinstance(modes, list) else [modes]))
    for mode in modes:
        if mode not in POOLINGS:
            raise checkpoint.refusal(
                f"asks for the pooling '{mode}' in {POOLING}: expected {', '.join(POOLINGS)}"
            )
    return modes or ("mean",)


def pretrained_stem(spec: ViewSpec, checkpoint: ModelFiles) -> nn.Module:
    digest = checkpoint.digest()
    if spec.encoder_sha256 not in (None, digest):
        raise checkpoint.refusal("has changed since this model was trained: train it again")
    network = checkpoint.network(digest)
    rows = torch.ones(1, *spec.shape, dtype=getattr(torch, spec.dtype))
    with checkpoint.loading(f"cannot encode {spec.kind}s of shape {spec.shape}"), torch.no_grad():
        stem: nn.Module
        if spec.kind == "sound":
            stem = WhisperStem(network, checkpoint.json(PREPROCESSOR))
        elif not isinstance(spec, TextView):
            stem = ImageStem(network, checkpoint.json(PREPROCESSOR))
        else:
            # Format 1 knew only these two, and an update must make the features that it stored.
            pooling = spec.pooling or ["cls" if "cls" in read_pooling(checkpoint) else "mean"]
            stem = TextStem(network, pooling)
        stem.eval()(rows)
    return stem


def check_kind(checkpoint: ModelFiles, kind: str) -> None:
    if kind == "image" and not checkpoint.json(PREPROCESSOR):
        raise checkpoint.refusal(f"is no image model: it has no {PREPROCESSOR}")
    if kind == "sound" and checkpoint.json("config.json").get("model_type") != "whisper":
        raise checkpoint.refusal("is no Whisper model, the one pretrained kind that reads sounds")
    if kind == "text" and "vocab_size" not in checkpoint.json("config.json"):
        raise checkpoint.refusal("is no text model: its config.json has no vocab_size")


def native_side(checkpoint: ModelFiles) -> int:
    """The side of the square images that the model was made for."""
    preprocessor = checkpoint.json(PREPROCESSOR)
    size = preprocessor.get("crop_size") or preprocessor.get("size") or 224
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge") or 224
    return int(size)


def read_tokenizer(checkpoint: ModelFiles) -> tuple[bytes, int]:
    """The tokenizer as JSON, and the most tokens that the model takes."""
    tokenizer = checkpoint.tokenizer()
    backend = getattr(tokenizer, "backend_tokenizer", None)
    # Given no vocabulary file, transformers makes a tokenizer to which every word is unknown.
    if backend is None or len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise checkpoint.refusal("has no tokenizer.json")
    positions = checkpoint.json("config.json").get("max_position_embeddings", 512)
    return backend.to_str().encode(), min(tokenizer.model_max_length, positions)


def _unit(features: Tensor) -> Tensor:
    return features / (features * features).sum(1, keepdim=True).clamp(min=1e-12).sqrt()
