"""Generated pictures and captions, and tiny Hugging Face models with random weights."""

import io
import json

import numpy as np
from PIL import Image

from viewfuse.data.dataset import Dataset, ViewData

CLASSES = np.array(["across", "down", "plain"])
TOPICS = [["river", "boat", "sail"], ["tower", "climb", "stair"], ["field", "grass", "meadow"]]
FILLERS = ["the", "a", "near", "old", "we", "saw"]


def pictures(labels, draws, side=12):
    """Noisy colour images with stripes across, stripes down, or none."""
    stripes = np.tile(np.arange(side) // 2 % 2, (side, 1))
    patterns = np.stack([stripes.T, stripes, np.full((side, side), 0.5)])
    levels = (
        60 + 130 * patterns[labels][..., None] + draws.normal(0, 25, (len(labels), side, side, 3))
    )
    return levels.clip(0, 255).astype(np.uint8)


def captions(labels, draws):
    words = [
        [*draws.choice(TOPICS[c], 2), *draws.choice(FILLERS, draws.integers(4))] for c in labels
    ]
    return np.array([" ".join(draws.permutation(text)) for text in words], dtype=object)


def illustrated(rows, seed=0):
    draws, labels = np.random.default_rng(seed), np.arange(rows) % 3
    views = {
        "photo": ViewData(pictures(labels, draws), "image"),
        "caption": ViewData(captions(labels, draws), "text"),
    }
    return Dataset(views, CLASSES[labels])


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def save_tiny_model(architecture, folder, seed=0):
    """A "dinov2", "vit", "resnet" or "bert" in `folder`, laid out as on the Hub."""
    import torch
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *np.ravel(TOPICS).tolist()]
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    keys = {
        "dinov2": {**small, "image_size": 24, "patch_size": 4},
        "vit": {**small, "image_size": 16, "patch_size": 4, "intermediate_size": 16},
        "resnet": {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]},
        "bert": {
            **small,
            "vocab_size": len(words),
            "intermediate_size": 16,
            "max_position_embeddings": 24,
        },
    }[architecture]
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(architecture, **keys)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    if architecture == "bert":
        (folder / "vocab.txt").write_text("\n".join(words))
        transformers.BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    else:
        preprocessor = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "size": 16}
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return str(folder)
