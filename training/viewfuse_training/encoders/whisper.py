"""The encoder of a Whisper model (Radford et al., 2022) as the frozen stem of a sound."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from viewfuse_training.encoders.recordings import trim
from viewfuse_training.encoders.rocket import time_weights
from viewfuse_training.encoders.sounds import LOUDNESS, POOLINGS, Spectrogram


class WhisperStem(nn.Module):
    """Whisper pads every clip to 30 seconds. Here the layers see only the clip's own frames, at a
    small part of the cost, and the last one is pooled by loudness and by time."""

    def __init__(self, network: Any, preprocessor: dict[str, Any]) -> None:
        from transformers import WhisperFeatureExtractor

        super().__init__()
        own = WhisperFeatureExtractor.from_dict(preprocessor)
        self.spectrogram = Spectrogram(own.n_fft, own.hop_length, torch.tensor(own.mel_filters.T))
        self.encoder = network.encoder

    def forward(self, raw: Tensor) -> Tensor:
        encoder, (power, inside) = self.encoder, self.spectrogram(*trim(raw))
        bands = power.clamp(min=1e-10).log10()
        bands = bands.maximum(bands.amax((1, 2), keepdim=True) - 8) / 4 + 1
        hidden = functional.gelu(encoder.conv1(bands * inside)) * inside
        hidden, inside = functional.gelu(encoder.conv2(hidden)).transpose(1, 2), inside[:, :, ::2]
        hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
        for layer in encoder.layers:
            hidden = hidden + _attend(layer.self_attn, layer.self_attn_layer_norm(hidden), inside)
            hidden = hidden + layer.fc2(functional.gelu(layer.fc1(layer.final_layer_norm(hidden))))
        loudness = (power.sum(1, keepdim=True)[:, :, ::2] + 1e-12) ** LOUDNESS * inside
        pooled = encoder.layer_norm(hidden).transpose(1, 2) @ time_weights(loudness, POOLINGS)
        return functional.normalize(pooled.flatten(1), dim=1)


def _attend(attention: Any, hidden: Tensor, inside: Tensor) -> Tensor:
    queries, keys, values = (
        project(hidden).unflatten(2, (attention.num_heads, attention.head_dim)).transpose(1, 2)
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    scores = queries @ keys.transpose(2, 3) * attention.head_dim**-0.5
    scores = scores - 1e9 * (1 - inside.unsqueeze(1))
    return attention.out_proj((scores.softmax(3) @ values).transpose(1, 2).flatten(2))
