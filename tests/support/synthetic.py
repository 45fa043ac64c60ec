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


def save_npz(path, dataset):
    np.savez(path, label=dataset.labels, **arrays(dataset))
    return path


def save_parts(folder, dataset, parts):
    """Parquet parts in the wide layout."""
    import pyarrow
    from pyarrow import parquet

    folder.mkdir()
    for part, rows in enumerate(np.array_split(np.arange(len(dataset)), parts)):
        columns = {
            f"{name}.f{index}": column
            for name, values in arrays(dataset).items()
            for index, column in enumerate(values[rows].T)
        }
        table = pyarrow.table(columns | {"label": dataset.labels[rows]})
        parquet.write_table(table, folder / f"part-{part}.parquet")
    return folder


def nll(answer, labels):
    truth = answer.probabilities[np.asarray(labels)[:, None] == np.array(answer.classes)]
    return float(-np.log(truth.clip(1e-12)).mean())
