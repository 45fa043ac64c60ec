import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.service.toy import write_toy
from tests.service.wire import client_of
from tests.support.schema import categories
from tests.support.server import serving
from viewfuse import Predictor
from viewfuse.images import encode_image
from viewfuse.schema.views.image import ImageView
from viewfuse.schema.views.text import TextView
from viewfuse.schema.views.vector import VectorView

MIXED = (
    ImageView(name="photo", width=36, image_shape=(6, 6, 1)),
    TextView(name="note", width=4, tokenizer="tokenizer.json"),
    VectorView(name="form", width=2, columns=categories({1: ("red", "green")})),
)


@pytest.fixture(scope="session")
def models_folder(tmp_path_factory):
    """`toy` has plain vectors, `numbered` has whole numbers as classes, `mixed` has every kind."""
    folder = tmp_path_factory.mktemp("models")
    write_toy(folder / "toy")
    write_toy(folder / "numbered", classes=(1, 5, 9))
    words = Tokenizer(models.WordLevel({"?": 0, "gull": 1, "größe": 2, "NaN": 3}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    photo = encode_image(np.eye(6, dtype=np.uint8))
    write_toy(
        folder / "mixed",
        views=MIXED,
        example={"photo": photo, "note": "gull größe", "form": [0.5, "green"]},
        files={"tokenizer.json": words.to_str().encode()},
    )
    return folder


@pytest.fixture(scope="session")
def server(models_folder):
    limits = ["--max-batch", 64, "--max-rows", 1000, "--max-body-bytes", 1_000_000]
    with serving(models_folder, *limits) as server:
        yield server


@pytest.fixture
def client(server):
    with client_of(server) as client:
        yield client


@pytest.fixture(scope="session")
def toy(models_folder):
    return Predictor.load(models_folder / "toy", device="cpu", threads=1)


@pytest.fixture(scope="session")
def mixed(models_folder):
    return Predictor.load(models_folder / "mixed", device="cpu", threads=1)
