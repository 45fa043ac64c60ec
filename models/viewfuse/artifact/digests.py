"""The rows that a model has met, so that `evaluate` can tell when it meets them again."""

import hashlib
import io

import numpy as np

from viewfuse.artifact.store import LEARNT, SITE, Artifact
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset
from viewfuse.scoring.chunks import decode_chunks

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


def parse_digests(content: bytes) -> Array:
    return np.frombuffer(content, _DIGEST)


def read_digests(artifact: Artifact) -> Array | None:
    """Those of the training rows. None if the artifact keeps none, or its state is elsewhere."""
    return parse_digests(artifact.read(LEARNT)) if artifact.has(LEARNT) else None


def met_digests(artifact: Artifact) -> Array | None:
    """As `read_digests`, with the rows that `calibrate` was given."""
    learnt = read_digests(artifact)
    if not artifact.has(SITE):
        return learnt
    site = row_digests(unpack_site(artifact.read(SITE))[0])
    return site if learnt is None else np.union1d(learnt, site)


def pack_site(batch: Batch, labels: Array, groups: Array) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, batch.present, labels, groups, *batch.inputs)
    return file.getvalue()


def unpack_site(content: bytes) -> tuple[Batch, Array, Array]:
    present, labels, groups, *inputs = np.load(io.BytesIO(content), allow_pickle=False).values()
    return Batch(tuple(inputs), present), labels, groups


def record_rows(rows: Dataset, decoder: Decoder, parent: Artifact | None) -> bytes:
    """The content of the file: the digests of `rows`, and those that the parent keeps."""
    digests = [row_digests(piece.batch) for piece in decode_chunks([rows], decoder, most=_STEP)]
    if parent and (earlier := read_digests(parent)) is not None:
        digests.append(earlier)
    return np.unique(np.concatenate(digests))[:MOST_DIGESTS].astype(_DIGEST).tobytes()
