"""Choose the reader for a path. Each reader's libraries are imported only when it is chosen."""

import os
from collections.abc import Sequence
from pathlib import Path

from viewfuse.data.dataset import Dataset
from viewfuse.data.limits import Allowance
from viewfuse.data.options import Purpose, Reading, ReadOptions
from viewfuse.data.source import Source
from viewfuse.errors import DataError
from viewfuse.manifest import ViewSpec

_DEFAULTS = ReadOptions()


def open_source(
    path: str | os.PathLike[str],
    options: ReadOptions = _DEFAULTS,
    *,
    purpose: Purpose = "train",
    views: Sequence[ViewSpec] | None = None,
) -> Source:
    """The data at `path`. Parquet in the wide layout is read later, a chunk at a time.

    `purpose` picks the default split, and whether labels are required. `views` are a model's, so
    that columns are found and typed as they were in training.
    """
    from viewfuse.data.variables import dataset_from_variables

    path, reading = Path(path), Reading(options, purpose, tuple(views or ()))
    allowance = Allowance(options.size_limit)
    if not path.exists():
        raise DataError(f"{path} is not there", code="no_data")
    if path.suffix.lower() == ".mat":
        from viewfuse.data.matlab import load_mat as load
    else:
        from viewfuse.data.npz import load_npz as load
    return Source.of(
        dataset_from_variables(load(path, allowance), path, reading, allowance), str(path)
    )


def read_dataset(
    path: str | os.PathLike[str],
    options: ReadOptions = _DEFAULTS,
    *,
    purpose: Purpose = "train",
    views: Sequence[ViewSpec] | None = None,
) -> Dataset:
    """Every row at `path` at once. The arguments are those of `open_source`."""
    return open_source(path, options, purpose=purpose, views=views).read()
