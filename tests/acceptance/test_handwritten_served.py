"""The main job on real data: train with defaults, serve, and ask about the test rows."""

import httpx
import numpy as np

from tests.support.command import viewfuse
from tests.support.server import serving
from tests.support.synthetic import arrays
from viewfuse.data import read_dataset


def test_handwritten_over_http(shared_data, tmp_path):
    file = shared_data / "handwritten_6views.mat"
    assert viewfuse("train", file, "--out", tmp_path / "digits").returncode == 0
    training, test = (read_dataset(file, purpose=purpose) for purpose in ("train", "evaluate"))
    clean, random = arrays(test), np.random.default_rng(0)
    noisy = {
        name: clean[name]
        + np.ptp(seen.astype(float), axis=0) * random.normal(size=clean[name].shape)
        for name, seen in arrays(training).items()
    }
    with serving(tmp_path / "digits") as server:

        def ask(views):
            rows = [{name: v[row].tolist() for name, v in views.items()} for row in range(400)]
            url = f"{server.url}/v1/models/digits:predict"
            return httpx.post(url, json={"instances": rows}, timeout=60).json()["predictions"]

        answers = ask(clean)
        assert np.mean(np.array([a["label"] for a in answers]) == test.labels) >= 0.986
        assert 0.02 <= np.mean([a["ood"] for a in answers]) <= 0.09
        assert np.mean([a["ood"] for a in ask(noisy)]) >= 0.99
        for name in clean:
            answers = ask(clean | {name: noisy[name]})
            assert np.mean([a["view_weights"][name] for a in answers]) < 0.02, name
            assert np.mean([a["views"][name]["ood"] for a in answers]) >= 0.9, name
