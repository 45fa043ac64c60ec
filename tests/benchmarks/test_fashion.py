"""The Fashion-MNIST benchmark's baselines and corruptions, on small generated images."""

import numpy as np
import pytest

from benchmarks.fashion import images, measure, methods


def stripes(rows, seed):
    """Noise with a bright band, whose height is the class."""
    labels = np.arange(rows) % 3
    pictures = np.random.default_rng(seed).integers(80, size=(rows, 9, 9, 1), dtype=np.uint8)
    pictures[np.arange(9) // 3 == labels[:, None]] += 120
    return pictures, labels


@pytest.mark.parametrize("name", methods.KINDS)
def test_each_method_learns_and_comes_back_from_its_file(name, tmp_path):
    job = methods.prepare_images(*stripes(48, 0), epochs=20).job
    pictures, labels = stripes(30, 1)
    trained, loaded = (
        measure.plain_model(methods.trained_networks(name, job, tmp_path)[0])(pictures)
        for _ in range(2)
    )
    assert (trained["probabilities"].argmax(1) == labels).all()
    assert np.array_equal(trained["probabilities"], loaded["probabilities"])


@pytest.mark.parametrize("kind", images.CORRUPTIONS)
def test_damage_grows_with_severity(kind):
    pictures = stripes(60, 0)[0]
    damage = [
        np.abs(images.corrupt(pictures, kind, severity) - pictures.astype(float)).mean()
        for severity in images.SEVERITIES
    ]
    assert (np.diff([0, *damage]) > 0).all()
