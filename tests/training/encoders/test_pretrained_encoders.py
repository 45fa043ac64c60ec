import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

from tests.support.exported import assert_exports
from tests.support.media import illustrated, save_tiny_model
from viewfuse.data.apply.decoder import Decoder
from viewfuse.errors import MissingExtraError, SettingsError
from viewfuse_training.encoders.checkpoint import PREPROCESSOR, ModelFiles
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


def with_pooling(folder, pooling):
    model = save_tiny_model("bert", folder)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return model


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({}, lambda tokens: tokens.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda tokens: tokens[0]),
        ({"pooling_mode_lasttoken": True}, lambda tokens: tokens[-1]),
        ({"pooling_mode": "weightedmean"}, lambda t: torch.arange(1.0, len(t) + 1) @ t),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_max_tokens": True},
            lambda tokens: torch.cat([tokens.amax(0), tokens.sum(0) / len(tokens) ** 0.5]),
        ),
    ],
)
def test_a_text_stem_agrees_with_transformers(tmp_path, pooling, pool):
    model = with_pooling(tmp_path, pooling)
    spec, ids = prepare("caption", model)
    assert spec.width == 24
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network, stem = transformers.AutoModel.from_pretrained(model), build_stem(spec)
    for text, features in zip(VIEWS["caption"].values, stem(ids), strict=True):
        tokens = network(**tokenizer(text, return_tensors="pt")).last_hidden_state.detach()
        np.testing.assert_allclose(features, normalize(pool(tokens[0]), dim=0), atol=1e-5)
    assert_exports(stem, ids[(ids >= 0).sum(1).argsort()])


@pytest.mark.parametrize("pooling", [{"pooling_mode": "median"}, {"pooling_mode_median": True}])
def test_an_unknown_pooling_is_refused(tmp_path, pooling):
    with pytest.raises(SettingsError, match=r"view 'v'.* asks for the pooling '\w*median'"):
        prepare("caption", with_pooling(tmp_path, pooling))


def test_a_view_of_format_1_keeps_the_mean_that_it_was_trained_with(tmp_path):
    spec, ids = prepare("caption", with_pooling(tmp_path, {"pooling_mode": "max"}))
    old, mean = (spec.model_copy(update={"pooling": modes}) for modes in (None, ("mean",)))
    assert torch.equal(build_stem(old)(ids), build_stem(mean)(ids))


@pytest.mark.parametrize("status", [404, 503])
def test_only_a_404_means_that_a_model_lacks_a_file(status, tmp_path, monkeypatch):
    folder = with_pooling(tmp_path, {"pooling_mode": "cls"})

    def download(_, role, revision):
        if role.startswith("1_Pooling"):
            cause = OSError()
            cause.response = SimpleNamespace(status_code=status)
            raise LocalEntryNotFoundError("not cached") from cause
        if not Path(folder, role).exists():
            raise EntryNotFoundError("404")
        return f"{folder}/{role}"

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    if status == 404:
        assert ModelFiles("v", "birds/tiny").json(PREPROCESSOR) == {}
    else:
        with pytest.raises(SettingsError, match="no answer for 1_Pooling"):
            ModelFiles("v", "birds/tiny")


def test_a_revision_is_honoured_and_its_commit_outlives_the_branch(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    cache, commits = tmp_path / "models--birds--tiny", {"main": "a" * 40, "v1": "b" * 40}
    (cache / "refs").mkdir(parents=True)
    for seed, (branch, commit) in enumerate(commits.items()):
        save_tiny_model("resnet", cache / "snapshots" / commit, seed)
        (cache / "refs" / branch).write_text(commit)
    (latest, images), (tagged, _) = (prepare("photo", f"birds/tiny{end}") for end in ("", "@v1"))
    assert (latest.encoder_revision, tagged.encoder_revision) == tuple(commits.values())
    (cache / "refs/v1").write_text(commits["main"])
    features = build_stem(tagged)(images)
    folder, _ = prepare("photo", str(cache / "snapshots" / commits["v1"]))
    assert folder.encoder_revision is None
    assert torch.equal(features, build_stem(folder)(images))
    assert not torch.allclose(features, build_stem(latest)(images))
    with pytest.raises(SettingsError, match="'birds/tiny@v2' cannot be loaded"):
        prepare("photo", "birds/tiny@v2")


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
