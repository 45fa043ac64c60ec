"""Digests of the rows that a model has learnt, so that `evaluate` can tell when it meets them."""

import hashlib

import numpy as np

from viewfuse.artifact.store import Artifact
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset
from viewfuse.scoring.chunks import decode_chunks

LEARNT = "learnt.bin"
"""The role of the artifact's file that holds the digests, in ascending order."""
MOST_DIGESTS = 2**17
"""A megabyte, so that the file does not grow without end over many updates."""
_STEP = 128
_DIGEST = np.dtype("<u8")


def row_digests(batch: Batch) -> Array:
    """One for each row. Numbers count in float32, so that a file's precision does not matter."""
    parts = [v.astype("<f4") + 0 if v.dtype.kind == "f" else v for v in batch.inputs]
    columns = [np.ascontiguousarray(p).reshape(len(batch), -1).view(np.uint8) for p in parts]
    digests = (hashlib.sha256(row).digest()[: _DIGEST.itemsize] for row in np.hstack(columns))
    return np.frombuffer(b"".join(digests), _DIGEST)


def read_digests(artifact: Artifact) -> Array | None:
    """None if the artifact keeps none."""
    if LEARNT not in artifact.manifest.files:
        return None
    return np.frombuffer(artifact.read(LEARNT), _DIGEST)


def record_rows(rows: Dataset, decoder: Decoder, parent: Artifact | None) -> bytes:
    """The content of the file: the digests of `rows`, and those that the parent keeps."""
    digests = [row_digests(piece.batch) for piece in decode_chunks([rows], decoder, most=_STEP)]
    if parent and (earlier := read_digests(parent)) is not None:
        digests.append(earlier)
    return np.unique(np.concatenate(digests))[:MOST_DIGESTS].astype(_DIGEST).tobytes()
