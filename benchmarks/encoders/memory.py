"""The peak memory of `viewfuse train` with a pretrained image encoder, as the rows grow.

python -m benchmarks.encoders.memory
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import transformers

from benchmarks.cost import VIEWFUSE, cost_of
from benchmarks.markdown import table

ROWS, SIDE = (1000, 10_000), 224


def save_encoder(folder):
    """A one-layer ViT with random weights: the images are as large as ever, and it is quick."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 56, "image_size": SIDE}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    transformers.ViTModel(config).save_pretrained(folder)
    preprocessor = {"image_mean": 0.5, "image_std": 0.5, "size": SIDE}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))


def main():
    draws, lines = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as name:
        encoder, config, data, out = (Path(name, n) for n in ("vit", "a.toml", "a.npz", "model"))
        save_encoder(encoder)
        config.write_text(f"sample_rows = 1000\nencoders.views.photo = '{encoder}'")
        for rows in ROWS:
            labels = np.arange(rows) % 2
            photos = draws.integers(200, size=(rows, 8, 8, 3)) + 50 * labels[:, None, None, None]
            np.savez(data, photo=photos.astype(np.uint8), label=labels)
            cost = cost_of(*VIEWFUSE, "train", data, "--config", config, "--out", out)
            lines.append([f"{rows:,}", f"{rows * SIDE**2 * 3 / 1e9:.2f}", f"{cost.peak_gb:.2f}"])
    print(table(["Images", "All decoded, GB", "Peak memory, GB"], lines))


if __name__ == "__main__":
    main()
