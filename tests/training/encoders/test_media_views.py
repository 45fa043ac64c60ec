"""How image and text views are described, and how texts become ids."""

import numpy as np
import pytest
from tokenizers import Tokenizer

from tests.support.media import illustrated
from viewfuse.data.dataset import ViewData
from viewfuse.errors import ArtifactError, DataError, InputError, SettingsError
from viewfuse.schema.views.base import ViewSpec
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.stems import build_stem, describe_media

VIEWS = illustrated(30).views


def describe(view, **settings):
    return describe_media("v", 2, view, EncoderSettings(**settings))


def objects(*values):
    return np.fromiter(values, dtype=object)


@pytest.fixture(scope="module")
def text():
    spec, files = describe(VIEWS["caption"], views={"v": "lstm"}, max_tokens=8)
    return spec, files["tokenizer2.json"]


def test_the_defaults_need_no_download(text):
    assert describe(VIEWS["photo"])[0].encoder == "lenet5"
    assert describe(VIEWS["caption"])[0].encoder == "tfidf"
    assert (text[0].encoder, text[0].tokenizer, text[0].shape) == ("lstm", "tokenizer2.json", (8,))


@pytest.mark.parametrize(
    ("sizes", "image_size", "shape"),
    [
        ([(28, 28)], None, (28, 28, 1)),
        ([(300, 400), (300, 400), (900, 20)], None, (48, 64, 1)),
        ([(10, 20)], 40, (20, 40, 1)),
    ],
)
def test_images_keep_their_usual_proportions(sizes, image_size, shape):
    grey_as_rgb = objects(None, *(np.zeros((*size, 3), np.uint8) for size in sizes))
    assert describe(ViewData(grey_as_rgb, "image"), image_size=image_size)[0].shape == shape


def test_one_colour_image_makes_a_colour_view():
    values = objects(np.zeros((12, 12), np.uint8), VIEWS["photo"].values[0])
    assert describe(ViewData(values, "image"))[0].shape == (12, 12, 3)


@pytest.mark.parametrize("kind", ["image", "text"])
def test_a_view_with_no_value_is_refused(kind):
    with pytest.raises(DataError, match=f"view 'v' has no {kind}"):
        describe(ViewData(objects(None, None), kind))


@pytest.mark.parametrize(
    ("kind", "encoder", "choices"),
    [
        ("image", "lenet", "lenet5, resnet18, a Hugging Face id"),
        ("image", "lstm", "lenet5, resnet18"),
        ("text", "mlp", "tfidf, lstm"),
        ("image", "tfidf", "lenet5"),
        ("vector", "lenet5", "mlp, residual,"),
        ("vector", "facebook/dinov2-small", "mlp, residual,"),
    ],
)
def test_an_encoder_that_does_not_suit_is_refused(kind, encoder, choices):
    with pytest.raises(SettingsError, match=f"view 'v' holds {kind}s.*{choices}.*'{encoder}'"):
        build_stem(ViewSpec(name="v", kind=kind, width=4, encoder=encoder))


def decoder_of(spec, tokenizer):
    return spec.decoder({spec.tokenizer: tokenizer})


def test_the_same_texts_give_the_same_tokenizer(text):
    assert (
        describe(VIEWS["caption"], views={"v": "lstm"}, max_tokens=8)[1]["tokenizer2.json"]
        == text[1]
    )


def test_texts_are_padded_and_cut(text):
    river, boat = map(Tokenizer.from_buffer(text[1]).token_to_id, ["Ġriver", "Ġboat"])
    ids, present = decoder_of(*text)(["  RIVER\nboat ", "boat " * 1_000_000])
    assert ids.tolist() == [[river, boat] + [-1] * 6, [boat] * 8]
    assert present.all()


def test_a_blank_text_is_missing(text):
    ids, present = decoder_of(*text)([None, "", " \n", float("nan")])
    assert not present.any()
    assert not ids.any()


def test_unseen_scripts_stay_apart_and_broken_unicode_passes(text):
    ids, present = decoder_of(*text)(np.array(["川", "山", "🙂", "a\ud800"]))
    assert present.all()
    assert len(np.unique(ids, axis=0)) == 4


@pytest.mark.parametrize("value", [3, b"boat", ["boat"], {"b64": ""}, True])
def test_what_is_no_string_is_refused(text, value):
    with pytest.raises(InputError, match="instance 1, view 'v': expected a string"):
        decoder_of(*text)(["boat", value])


def test_a_damaged_tokenizer_is_refused(text):
    with pytest.raises(ArtifactError, match="tokenizer of view 'v'"):
        decoder_of(text[0], b"{}")
