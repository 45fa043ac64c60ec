"""Load NumPy files, never through pickle."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from viewfuse.batch import Array
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import damage_named, shown
from viewfuse.errors import DataError


def load_npz(path: Path, allowance: Allowance) -> dict[str, Array]:
    with damage_named(path, "an .npz file"):
        allowance.spend_on_archive(path)
        arrays = {}
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    arrays[name] = _load(file, member.file_size, f"{path}, array {shown(name)}")
        return arrays


def load_npy(path: Path) -> Array:
    with damage_named(path, "an .npy file"), path.open("rb") as file:
        return _load(file, path.stat().st_size, str(path), path)


def _load(file: IO[bytes], size: int, place: str, path: Path | None = None) -> Array:
    """Recordings and images stay in the file at `path`, and are read as they are needed."""
    first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise DataError(
            f"{place} holds pickled Python objects, which are never loaded: save numbers as "
            "floats, and text with array.astype(str)",
            code="pickled",
        )
    if math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise DataError(f"{place} is cut or damaged: {size:,} bytes cannot hold the shape {shape}")
    if path and len(shape) > 2 and math.prod(shape):
        return np.asarray(npy.open_memmap(path, "r"))
    file.seek(0)
    return np.asarray(npy.read_array(file, allow_pickle=False))
