"""Frozen pretrained networks as stems. They give features of unit length."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from viewfuse.artifact.manifest import ViewKind, ViewSpec
from viewfuse_training.encoders.checkpoint import POOLING, PREPROCESSOR, ModelFiles
from viewfuse_training.encoders.tokens import trim_padding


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


class TextStem(nn.Module):
    """The mean of the last layer over the tokens, or its first token if the model asks for that."""

    def __init__(self, network: Any, pooling: dict[str, Any]) -> None:
        super().__init__()
        self.network = network
        self.padding = getattr(network.config, "pad_token_id", None) or 0
        self.first_token = bool(
            pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
        )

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
        return _unit(hidden[:, 0] if self.first_token else (hidden * mask.unsqueeze(2)).sum(1))


def pretrained_stem(spec: ViewSpec, checkpoint: ModelFiles) -> nn.Module:
    digest = checkpoint.digest()
    if spec.encoder_sha256 not in (None, digest):
        raise checkpoint.refusal("has changed since this model was trained: train it again")
    network = checkpoint.network(digest)
    rows = torch.ones(1, *spec.shape, dtype=getattr(torch, spec.dtype))
    with checkpoint.loading(f"cannot encode {spec.kind}s of shape {spec.shape}"), torch.no_grad():
        stem: nn.Module
        if spec.kind == "image":
            stem = ImageStem(network, checkpoint.json(PREPROCESSOR))
        else:
            stem = TextStem(network, checkpoint.json(POOLING))
        stem.eval()(rows)
    return stem


def check_kind(checkpoint: ModelFiles, kind: ViewKind) -> None:
    if kind == "image" and not checkpoint.json(PREPROCESSOR):
        raise checkpoint.refusal(f"is no image model: it has no {PREPROCESSOR}")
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
