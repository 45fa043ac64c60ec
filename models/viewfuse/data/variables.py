"""Find the views, labels, ids and split among the named arrays of an .npz or .mat file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import normalise_labels
from viewfuse.data.limits import Allowance
from viewfuse.data.matrices import dense, view_from_array
from viewfuse.data.options import Reading
from viewfuse.data.roles import label_candidates
from viewfuse.errors import DataError


def dataset_from_variables(
    variables: Mapping[str, Any], path: Path, reading: Reading, allowance: Allowance
) -> Dataset:
    matlab = path.suffix.lower() == ".mat"
    groups: dict[str, dict[str, Any]] = {}
    for name, value in variables.items():
        found = re.fullmatch(r"(.+)_(train|test)", name)
        groups.setdefault(found[2] if found else "all", {})[found[1] if found else name] = value
    wanted = [g for g in ("train", "test", "all") if g in groups and reading.split in (g, "all")]
    pieces = []
    for group in [groups[g] for g in wanted or groups]:
        names = label_candidates(list(group))
        labels = normalise_labels(np.ravel(group.pop(names[0]))) if names else None
        if labels is None and reading.needs_labels:
            raise DataError(f"{path} has no labels")
        ids = group.pop("id", None)
        cells = next((v for v in group.values() if isinstance(v, list)), None)
        if matlab:
            group = {f"view{i + 1}": v for i, v in enumerate(cells or group.values())}
            group = {
                n: v.T if labels is not None and v.shape[0] != len(labels) else v
                for n, v in group.items()
            }
        views = {n: view_from_array(dense(v, allowance, n), n) for n, v in group.items()}
        pieces.append(Dataset(views, labels, ids))
    return Dataset.join(pieces)
