"""The stems of signals and sounds, against independent references."""

import numpy as np
import pytest
import torch
import transformers
from scipy.ndimage import correlate1d
from scipy.signal import ShortTimeFFT, get_window

from tests.support.exported import assert_exports
from tests.support.recordings import recorded
from viewfuse.data.apply.decoder import Decoder
from viewfuse_training.encoders.recordings import trim
from viewfuse_training.encoders.rocket import Convolutions
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.signals import Samples
from viewfuse_training.encoders.sounds import Spectrogram
from viewfuse_training.encoders.stems import build_stem, describe_media
from viewfuse_training.encoders.trainable import build_encoder

VIEWS = recorded(24).views


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder, sizes = (
        tmp_path_factory.mktemp("whisper"),
        {"layers": 1, "attention_heads": 2, "ffn_dim": 8},
    )
    keys = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    torch.manual_seed(0)
    config = transformers.WhisperConfig(d_model=8, max_source_positions=50, init_std=0.3, **keys)
    transformers.WhisperModel(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained(folder)
    return str(folder)


def prepare(view, encoder):
    spec, files = describe_media("v", 0, VIEWS[view], EncoderSettings(views={"v": encoder}))
    rows = torch.from_numpy(Decoder([spec], files).from_views({"v": VIEWS[view].values}).inputs[0])
    stem = build_stem(spec, files)
    network = build_encoder(spec, stem(rows))
    return (torch.nn.Sequential(stem, network) if network else stem).eval(), rows


def test_a_feature_is_the_share_of_time_above_a_threshold():
    random = np.random.default_rng(0)
    x, kernel = random.normal(size=(2, 50)), random.normal(size=(2, 9))
    arrays = {"kernels0": 1e5 * kernel[None], "thresholds": np.array([[[0.0]], [[-1e5]]])}
    arrays = {name: torch.tensor(own) for name, own in arrays.items()} | {
        "steps": torch.tensor([1, 3])
    }
    found = Convolutions(arrays)([torch.tensor(x[None])], torch.full((1, 50, 1), 1 / 50).double())
    dilated = np.zeros((2, 25))
    dilated[:, ::3] = kernel
    response = sum(
        correlate1d(own, taps, mode="constant") for own, taps in zip(x, dilated, strict=True)
    )
    np.testing.assert_allclose(found.flatten(), [np.mean(response > 0), np.mean(response > 1)])


def test_a_missing_sample_is_bridged_and_the_statistics_leave_it_out():
    raw = torch.arange(40.0).double().clamp(max=30)[None, None]
    raw[..., 15] = torch.nan
    samples = Samples({"middle": torch.zeros(1, 1).double(), "scale": torch.ones(1, 1).double()})
    scaled, known = samples.read(*trim(raw)), raw[~raw.isnan()].numpy()
    assert scaled.values[0, 0, 15] == pytest.approx(15, abs=1e-2)
    expected = known.mean(), np.log(known.std()), np.log(28 / 37), (11 - 2) / 39
    np.testing.assert_allclose(samples.statistics(scaled)[0, :4], expected, atol=1e-3)


def test_the_spectrogram_is_scipy_s():
    samples = np.random.default_rng(0).normal(size=800).astype(np.float32)
    found, _ = Spectrogram(200, 80, torch.eye(101))(*trim(torch.tensor(samples)[None, None]))
    expected = ShortTimeFFT(get_window("hann", 200), 80, 1).spectrogram(samples, p0=0, p1=10)
    np.testing.assert_allclose(found[0], expected, atol=1e-3, rtol=1e-3)


def test_whisper_s_layers_are_those_of_transformers(whisper):
    stem, _ = prepare("clip", whisper)
    # Quiet ends, where transformers mirrors a clip and the stem pads it.
    samples = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    samples[:400] = samples[-400:] = 0
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(whisper)
    frames = extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    seen = []
    hook = stem.encoder.layer_norm.register_forward_hook(lambda *call: seen.append(call[2]))
    stem(torch.tensor(samples)[None, None]), stem.encoder(frames)
    hook.remove()
    np.testing.assert_allclose(*seen, atol=1e-3)


@pytest.mark.parametrize(
    ("view", "encoder"),
    [("motion", "rocket"), ("motion", "tcn"), ("clip", "mel"), ("clip", "tcn"), ("clip", None)],
)
@torch.no_grad()
def test_a_row_s_features_ignore_longer_rows_beside_it_and_export(view, encoder, whisper):
    module, rows = prepare(view, encoder or whisper)
    # Rocket's ramps and scales multiply float32's rounding by about a thousand.
    assert_exports(module, rows, atol=1e-3 if encoder == "rocket" else 1e-4)
