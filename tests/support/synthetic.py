"""Small generated data sets."""

import numpy as np

from viewfuse.data.dataset import Dataset, ViewData

WIDTHS = {"image": 8, "caption": 5, "sound": 3}
CLASSES = ("gull", "tern", "wren")


def blobs(rows=240, *, seed=0, widths=WIDTHS, classes=CLASSES, spread=0.7):
    """Gaussian classes. Every seed draws new rows around the same centres."""
    centres, draws = np.random.default_rng(2024), np.random.default_rng(seed)
    index = draws.permutation(rows) % len(classes)
    views = {
        name: centres.normal(size=(len(classes), width))[index]
        + spread * draws.normal(size=(rows, width))
        for name, width in widths.items()
    }
    return dataset_of(views, np.asarray(classes)[index])


def dataset_of(views, labels):
    return Dataset({name: ViewData(np.asarray(v)) for name, v in views.items()}, np.asarray(labels))


def arrays(dataset):
    """The dict that `Predictor.predict` takes."""
    return {name: view.values for name, view in dataset.views.items()}
