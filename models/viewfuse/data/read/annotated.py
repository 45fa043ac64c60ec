"""Load AnnData and MuData files, through their own libraries."""

import math
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import pyarrow as pa

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import damage_named, shown
from viewfuse.data.table import Table, column_of, name_columns
from viewfuse.errors import DataError


@dataclass(frozen=True)
class Modality:
    """One AnnData: a matrix of samples × features, and what else it holds for its samples."""

    ids: Table
    matrix: Any
    features: tuple[str, ...]
    others: dict[str, tuple[Any, tuple[str, ...] | None]] = field(default_factory=dict)
    """Its layers and embeddings, each with the names of its features if it has them."""


def load_annotated(path: Path, allowance: Allowance) -> tuple[Table, dict[str, Modality]]:
    """What `obs` says of the samples, and the modalities by name. That of an .h5ad has none."""
    try:
        import anndata
        import mudata
    except ImportError as error:
        raise DataError(
            f"{path}: reading it needs {error.name}: install viewfuse with the extra 'omics'",
            code="unknown_format",
        ) from None
    with damage_named(path, "an AnnData or MuData file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _measure(path, allowance)
        if path.suffix.lower() == ".h5ad":
            whole = anndata.read_h5ad(path)
            parts, obs = {"": whole}, whole.obs
        else:
            whole = mudata.read_h5mu(path)
            parts, obs = dict(whole.mod), whole.obs
            for name, part in parts.items():  # A modality may keep columns to itself.
                new = [c for c in part.obs if c not in obs and f"{name}:{c}" not in obs]
                obs = obs.join(part.obs[new])
        modalities = {
            name: _modality(part, f"{path} {name}".strip()) for name, part in parts.items()
        }
        return _table(obs, f"{path}, obs", path.parent), modalities


def _modality(part: Any, place: str) -> Modality:
    features = tuple(map(str, part.var_names))
    others: dict[str, tuple[Any, tuple[str, ...] | None]] = {
        **{name: (values, None) for name, values in part.obsm.items()},
        **{name: (values, features) for name, values in part.layers.items() if name},
    }
    if part.raw is not None:
        others["raw"] = (part.raw.X, tuple(map(str, part.raw.var_names)))
    return Modality(_table(part.obs[[]], place, Path()), part.X, features, others)


def _table(frame: Any, place: str, folder: Path) -> Table:
    names = ["id", *("obs.id" if name == "id" else name for name in frame.columns)]
    columns = [column_of(frame[name].to_numpy()) for name in frame.columns]
    ids = pa.array(list(map(str, frame.index)), pa.string())
    return Table(place, name_columns(place, names, [ids, *columns]), folder=folder)


def _measure(path: Path, allowance: Allowance) -> None:
    """The libraries load all of a file, and follow its links."""

    def visit(name: str, link: Any) -> None:
        node = file[name] if isinstance(link, h5py.HardLink) else None
        is_array = isinstance(node, h5py.Dataset)
        if node is None or (is_array and (node.is_virtual or node.external)):
            foreign.append(name)
        elif is_array:
            size = math.prod(node.shape or ()) * node.dtype.itemsize
            sizes.append(size if size > node.id.get_storage_size() else 0)

    foreign, sizes = list[str](), list[int]()
    with h5py.File(path, "r") as file:
        file.visititems_links(visit)
    if foreign:
        raise DataError(f"{path}: {shown(foreign[0])} is a link, and links are not followed")
    allowance.spend(sum(sizes), path)
