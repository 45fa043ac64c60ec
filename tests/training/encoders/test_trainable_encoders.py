from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid

from tests.support.exported import assert_exports
from tests.support.media import captions, pictures
from viewfuse.errors import TrainingError
from viewfuse.progress import Progress
from viewfuse.schema.views.text import TextView
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.encoders.convolutional import Pixels
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.tokens import learn_tokenizer
from viewfuse_training.encoders.trainable import TRAINABLE, build_encoder
from viewfuse_training.experts.gp.deep_kernel import train_deep_kernel
from viewfuse_training.settings import Settings


def encoder_for(name, example):
    torch.manual_seed(0)
    return build_encoder(VectorView(name="v", width=1, encoder=name), example)


def rows_for(name, count):
    draws, labels = np.random.default_rng(0), np.arange(count) % 3
    if "image" in TRAINABLE[name].kinds:
        values = pictures(labels, draws, side=6)
    elif "text" in TRAINABLE[name].kinds:
        texts = captions(labels, draws)
        spec = TextView(name="v", width=12, tokenizer="t")
        values = spec.decoder({"t": learn_tokenizer(texts)})(texts)[0]
    else:  # Rings around one centre, which no linear map tells apart.
        angle = draws.uniform(0, 2 * np.pi, count)
        values = np.float32(0.5 + (labels + 0.2) / 5 * [np.cos(angle), np.sin(angle)]).T
    return torch.from_numpy(values), torch.from_numpy(labels)


def deep_kernel(encoder, inputs, labels, epochs, seed=0):
    settings = Settings(seed=seed, encoders=EncoderSettings(epochs=epochs))
    job = SimpleNamespace(
        classes=3, settings=settings, device=torch.device("cpu"), progress=Progress()
    )
    return train_deep_kernel(encoder, inputs, labels, job)


@pytest.mark.parametrize(
    ("name", "rows", "epochs"),
    [
        ("mlp", 64, 50),
        ("residual", 64, 50),
        ("lenet5", 30, 15),
        ("lstm", 60, 25),
    ],
)
def test_a_deep_kernel_separates_new_rows_and_exports(name, rows, epochs):
    inputs, labels = rows_for(name, rows + 45)
    encoder = encoder_for(name, inputs[:rows])
    before = [weights.clone() for weights in encoder.parameters()]
    network = deep_kernel(encoder, inputs[:rows], labels[:rows], epochs)
    assert not torch.equal(before[-1], [*encoder.parameters()][-1])
    assert not any(module.training for module in network.modules())
    features = network(inputs).numpy()
    centroids = NearestCentroid().fit(features[:rows], labels[:rows])
    assert centroids.score(features[rows:], labels[rows:]) >= 0.9
    assert_exports(network, inputs[-12:])


def test_the_seed_alone_decides_a_deep_kernel():
    inputs, labels = rows_for("mlp", 30)
    found = []
    for disturbance, seed in enumerate((1, 1, 2)):
        encoder = encoder_for("mlp", inputs)
        torch.manual_seed(disturbance)
        found.append(deep_kernel(encoder, inputs, labels, 2, seed)(inputs))
    assert torch.equal(found[0], found[1])
    assert not torch.equal(found[0], found[2])


def test_a_deep_kernel_takes_one_row():
    inputs, labels = rows_for("mlp", 1)
    assert deep_kernel(encoder_for("mlp", inputs), inputs, labels, 1)(inputs).isfinite().all()


def test_a_loss_that_is_not_finite_is_an_error():
    inputs, labels = rows_for("mlp", 30)
    encoder = encoder_for("mlp", inputs)
    inputs[3, 0] = torch.inf
    with pytest.raises(TrainingError, match="finite"):
        deep_kernel(encoder, inputs, labels, 2)


@pytest.mark.parametrize("shape", [(1, 1, 3), (9, 7, 1), (28, 28, 1), (24, 131, 3), (224, 224, 3)])
def test_lenet5_trains_on_one_image_of_any_size(shape):
    images = torch.zeros(1, *shape, dtype=torch.uint8)
    encoder = encoder_for("lenet5", images)
    assert encoder(images).shape == (1, encoder.width)
    assert encoder.width <= 1800
    assert encoder.width == 800 or shape != (28, 28, 1)


def test_resnet18_has_the_published_size():
    images = torch.zeros(1, 72, 72, 3, dtype=torch.uint8)
    encoder = encoder_for("resnet18", images)
    # torchvision's has 11,689,512 parameters, of which 513,000 are in its last layer.
    assert sum(weights.numel() for weights in encoder.parameters()) == 11_689_512 - 513_000
    assert encoder(images).shape == (1, 512)


def test_resnet18_exports():
    images, _ = rows_for("resnet18", 7)
    assert_exports(encoder_for("resnet18", images).eval(), images)


def test_the_lstm_knows_order_and_takes_tokens_that_it_never_saw():
    encoder = encoder_for("lstm", torch.tensor([[1, 2, 3]])).eval()
    features = encoder(torch.tensor([[1, 2, -1], [2, 1, -1], [8000, -1, -1], [-1, -1, -1]]))
    assert not torch.allclose(features[0], features[1], atol=1e-4)
    assert features.isfinite().all()


def test_augmentation_shifts_and_mirrors_in_train_mode_only():
    images = torch.zeros(400, 7, 9, 1, dtype=torch.uint8)
    images[:, 3, 2] = 255
    torch.manual_seed(0)
    pixels = Pixels(images, EncoderSettings(shift=1, mirror=True))

    def places():
        return {divmod(int(place), 9) for place in pixels(images).flatten(1).argmax(1)}

    assert places() == {(y, x) for y in (2, 3, 4) for x in (1, 2, 3, 5, 6, 7)}
    pixels.eval()
    assert places() == {(3, 2)}
