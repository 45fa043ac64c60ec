"""The demo's data: four views of the UCI optical digits (Alpaydin and Kaynak, CC BY 4.0)."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from viewfuse.batch import Array


def digit_arrays() -> dict[str, Array]:
    """The arrays of an .npz file with its own split: `pixels_train`, …, `label_test`."""
    digits = load_digits()
    images, rows = digits.images, len(digits.images)
    columns = {
        "pixels": images.reshape(rows, 64),
        "profiles": np.hstack([images.sum(axis=1), images.sum(axis=2)]),
        "spectrum": np.abs(np.fft.rfft2(images))[:, :4].reshape(rows, 20).round(2),
        "zones": images.reshape(rows, 4, 2, 4, 2).sum(axis=(2, 4)).reshape(rows, 16),
        "label": digits.target,
    }
    parts = train_test_split(np.arange(rows), test_size=0.2, random_state=0, stratify=digits.target)
    return {
        f"{name}_{split}": values[part]
        for split, part in zip(("train", "test"), parts, strict=True)
        for name, values in columns.items()
    }
