import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

from tests.support.exported import assert_exports
from tests.support.media import illustrated, save_tiny_model
from viewfuse.errors import MissingExtraError, SettingsError
from viewfuse.inputs.decoder import Decoder
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.stems import build_stem, describe_media

VIEWS = illustrated(12).views


def prepare(view, model, **keys):
    """The spec, and the view's rows as the graph takes them."""
    spec, files = describe_media("v", 0, VIEWS[view], EncoderSettings(views={"v": model}, **keys))
    batch = Decoder([spec], files).from_views({"v": VIEWS[view].values})
    return spec, torch.from_numpy(batch.inputs[0])


@pytest.mark.parametrize(("architecture", "side"), [("dinov2", None), ("vit", 8), ("resnet", 20)])
def test_an_image_stem_agrees_with_transformers(tmp_path, architecture, side):
    spec, images = prepare("photo", save_tiny_model(architecture, tmp_path), image_size=side)
    assert spec.shape == (side or 16, side or 16, 3)
    pixels = (images / 255 - torch.tensor([0.4, 0.5, 0.6])) / torch.tensor([0.2, 0.3, 0.4])
    options = {"interpolate_pos_encoding": True} if architecture == "vit" else {}
    with torch.no_grad():
        found = transformers.AutoModel.from_pretrained(tmp_path)(pixels.movedim(3, 1), **options)
    stem, tokens = build_stem(spec), found.last_hidden_state
    if architecture == "resnet":
        expected = found.pooler_output.flatten(1)
    else:
        expected = torch.hstack([tokens[:, 0], tokens[:, 1:].mean(1)])
    np.testing.assert_allclose(stem(images), normalize(expected), atol=1e-5)
    np.testing.assert_allclose(stem(images[..., :1]), stem(images[..., [0, 0, 0]]), atol=1e-5)
    assert_exports(stem, images)


@pytest.mark.parametrize("first_token", [False, True])
def test_a_text_stem_agrees_with_transformers(tmp_path, first_token):
    model = save_tiny_model("bert", tmp_path)
    (tmp_path / "1_Pooling").mkdir()
    pooling = {"pooling_mode_cls_token": first_token}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(pooling))
    spec, ids = prepare("caption", model)
    assert spec.width == 24
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network, stem = transformers.AutoModel.from_pretrained(model), build_stem(spec)
    for text, features in zip(VIEWS["caption"].values, stem(ids), strict=True):
        tokens = network(**tokenizer(text, return_tensors="pt")).last_hidden_state.detach()
        expected = tokens[:, 0] if first_token else tokens.mean(1)
        np.testing.assert_allclose(features, normalize(expected)[0], atol=1e-5)
    assert_exports(stem, ids[(ids >= 0).sum(1).argsort()])


def test_views_share_a_network_and_a_changed_one_is_refused(tmp_path):
    spec, _ = prepare("photo", save_tiny_model("resnet", tmp_path))
    stem = build_stem(spec)
    assert build_stem(spec).network is stem.network
    save_tiny_model("resnet", tmp_path, seed=1)
    with pytest.raises(SettingsError, match="has changed since"):
        build_stem(spec)


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["embeddings.word_embeddings.weight"]
    save_file(weights, folder / "model.safetensors")


def drop_the_vocabulary(folder):
    for name in ("tokenizer.json", "vocab.txt"):
        (folder / name).unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda folder: folder.rename(folder.with_name("moved")), "no such folder"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "cannot be loaded"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot be loaded"),
        (drop_a_weight, "no weights for embeddings.word_embeddings"),
        (drop_the_vocabulary, "tokenizer|cannot be loaded"),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, damage, phrase):
    model = save_tiny_model("bert", tmp_path / "model")
    damage(Path(model))
    with pytest.raises(SettingsError, match=f"view 'v': the encoder .*({phrase})"):
        build_stem(prepare("caption", model)[0])


@pytest.mark.parametrize(
    ("view", "architecture", "phrase"),
    [
        ("photo", "bert", "no image model"),
        ("caption", "resnet", "no text model"),
    ],
)
def test_a_model_of_the_wrong_kind_is_refused(tmp_path, view, architecture, phrase):
    with pytest.raises(SettingsError, match=phrase):
        prepare(view, save_tiny_model(architecture, tmp_path))


def test_without_transformers_the_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(MissingExtraError, match="'encoders' extra"):
        prepare("photo", str(tmp_path))
