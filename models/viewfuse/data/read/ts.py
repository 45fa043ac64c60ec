"""Read the .ts files of aeon and sktime: a header, and then a recording on each line."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from viewfuse.batch import Array
from viewfuse.data.apply.signals import SIGNAL
from viewfuse.data.limits import Allowance
from viewfuse.data.messages import shown
from viewfuse.data.options import ReadOptions
from viewfuse.data.read.encoding import read_utf8
from viewfuse.data.table import Table
from viewfuse.errors import DataError


def read_ts(path: Path, options: ReadOptions, allowance: Allowance) -> Table:
    """The columns `signal` and, if the header says that the lines end in one, `label`."""
    header, lines, recordings, labels = dict[str, list[str]](), list[int](), [], []
    for line, text in enumerate(read_utf8(path, options.encoding, allowance).splitlines(), 1):
        content, place = text.decode().strip(), f"{path}, row {line:,}"
        if not content or content.startswith(("#", "%")):
            continue
        if "@data" not in header:
            key, *words = content.lower().split()
            if not key.startswith("@"):
                raise DataError(f"{place}: expected a header that ends in @data", code="damaged")
            if key == "@timestamps" and words == ["true"]:
                raise DataError(f"{place}: time stamps are not read: save a table, for --steps")
            header[key] = words
            continue
        channels = content.split(":")
        if any(header.get(key, [""])[:1] == ["true"] for key in ("@classlabel", "@targetlabel")):
            labels.append(channels.pop().strip())
        if not channels:
            raise DataError(f"{place}: expected samples, a colon and a label", code="damaged")
        recordings.append([_samples(channel, place) for channel in channels])
        lines.append(line)
    if not lines:
        raise DataError(f"{path} has no rows", code="no_rows")
    columns = {"signal": pa.array(recordings, SIGNAL)} | ({"label": labels} if labels else {})
    return Table(str(path), pa.table(columns), line=lines.__getitem__, folder=path.parent)


def _samples(channel: str, place: str) -> Array:
    try:
        return np.array(channel.replace("?", "nan").split(","), dtype=np.float64)
    except ValueError:
        message = f"{place}: expected numbers between commas, got {shown(channel)}"
        raise DataError(message, code="damaged") from None
