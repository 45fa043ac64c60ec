"""Generated rows: 3 views of 64 features, and 10 classes that overlap."""

import numpy as np
import pyarrow
from pyarrow import parquet

VIEWS, WIDTH, CLASSES = 3, 64, 10
CLUSTERS, HIDDEN = 4, 12
PART_ROWS = 50_000


def generate(rows, seed):
    """Each class is four Gaussian clusters, and each view a noisy, bent picture of the point."""
    fixed, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    centres = fixed.normal(size=(CLASSES, CLUSTERS, HIDDEN))
    labels = random.integers(CLASSES, size=rows)
    hidden = random.normal(centres[labels, random.integers(CLUSTERS, size=rows)], 0.7)
    views = {}
    for view in range(VIEWS):
        lens = fixed.normal(0, HIDDEN**-0.5, (HIDDEN, WIDTH))
        picture = np.tanh(random.normal(hidden, 0.6) @ lens)
        views[f"view{view + 1}"] = random.normal(picture, 0.2).astype(np.float32)
    return views, labels


def write_parts(folder, rows):
    """A smaller set is the first parts of a larger one."""
    folder.mkdir()
    for part, start in enumerate(range(0, rows, PART_ROWS)):
        views, labels = generate(min(PART_ROWS, rows - start), seed=1 + part)
        columns = {f"{name}.f{i}": v[:, i] for name, v in views.items() for i in range(WIDTH)}
        table = pyarrow.table(columns | {"label": labels})
        parquet.write_table(table, folder / f"part-{part:04}.parquet", use_dictionary=False)


def read_parts(folder):
    """All features as one float32 matrix, and the labels."""
    files = sorted(folder.iterdir())
    rows = sum(parquet.read_metadata(file).num_rows for file in files)
    features, labels = np.empty((rows, VIEWS * WIDTH), np.float32), np.empty(rows, np.int64)
    for start, file in zip(range(0, rows, PART_ROWS), files, strict=True):
        *columns, own = parquet.read_table(file).columns
        features[start : start + PART_ROWS] = np.column_stack(columns)
        labels[start : start + PART_ROWS] = own
    return features, labels


def held_out():
    return generate(50_000, seed=0)


def quality(probabilities, labels):
    """Accuracy in percent, and NLL."""
    truth = probabilities[np.arange(len(labels)), labels].clip(1e-12)
    return 100 * float((probabilities.argmax(1) == labels).mean()), float(-np.log(truth).mean())
