"""The four public data sets, and their splits."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import default_rng
from scipy.io import loadmat
from sklearn.model_selection import train_test_split

from viewfuse.batch import Batch
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.errors import DataError
from viewfuse.schema.views.vector import VectorView


@dataclass(frozen=True)
class PublicSet:
    title: str
    file: str
    sha256: str
    views: tuple[str, ...]


SETS = {
    "handwritten": PublicSet(
        "Handwritten",
        "handwritten.mat",
        "8a9ad81f11c05fd7f07f1369bcbbaefc3d391bad10d3aa32366bd47d608eb05d",
        ("pixels", "fourier", "profiles", "zernike", "karhunen", "morphology"),
    ),
    "cub": PublicSet(
        "CUB",
        "cub_googlenet_doc2vec_c10.mat",
        "3003523c47747d9a4da3afb967a72e0c5b841363d92465db0917c945789a6bdc",
        ("image", "caption"),
    ),
    "pie": PublicSet(
        "PIE",
        "PIE_face_10.mat",
        "7b7f5b73b140c9e00d6d9a4ed78e0292b298bd12fbcfb2c96125795c7f8150f8",
        ("intensity", "lbp", "gabor"),
    ),
    "scene15": PublicSet(
        "Scene15",
        "scene15_mtv.mat",
        "52a71c6c675d5b0c1e07189778716bc52b972b17b58d8156c01422bcce2e4442",
        ("gist", "phog", "lbp"),
    ),
}

UNSEEN = {
    "last": lambda classes, count, seed: np.arange(classes - count, classes),
    "random": lambda classes, count, seed: default_rng(seed).choice(classes, count, replace=False),
}
"""The ways to choose the classes that the near-OOD protocol leaves out of training."""


@dataclass(frozen=True)
class LabelledViews:
    """Complete vector views, with labels that count from 0."""

    views: dict[str, np.ndarray]
    labels: np.ndarray

    def take(self, rows):
        return LabelledViews(
            {name: view[rows] for name, view in self.views.items()}, self.labels[rows]
        )

    def split(self, seed):
        """Training and test rows: stratified, 80/20."""
        index = np.arange(len(self.labels))
        parts = train_test_split(index, test_size=0.2, random_state=seed, stratify=self.labels)
        return tuple(self.take(part) for part in parts)

    def dataset(self):
        return Dataset({name: ViewData(view) for name, view in self.views.items()}, self.labels)

    def batch(self):
        present = np.ones((len(self.labels), len(self.views)), dtype=bool)
        return Batch(tuple(self.views.values()), present)

    def specs(self):
        """The views with these rows' ranges, which set the scale of the noise."""
        return [
            VectorView(name=name, width=v.shape[1], low=v.min(0).tolist(), high=v.max(0).tolist())
            for name, v in self.views.items()
        ]


def load(folder: Path, name: str) -> LabelledViews:
    about = SETS[name]
    path = folder / about.file
    if not path.is_file():
        raise DataError(f"{path} is absent: docs/benchmarks/accuracy.md says where to get it")
    found = hashlib.sha256(path.read_bytes()).hexdigest()
    if found != about.sha256:
        raise DataError(f"{path}: expected the SHA-256 {about.sha256}, got {found}")
    content = loadmat(path)
    labels = np.unique(content["Y" if "Y" in content else "gt"].ravel(), return_inverse=True)[1]
    views = [view if len(view) == len(labels) else view.T for view in content["X"].ravel()]
    arrays = [np.ascontiguousarray(view, dtype=np.float64) for view in views]
    return LabelledViews(dict(zip(about.views, arrays, strict=True)), labels)
