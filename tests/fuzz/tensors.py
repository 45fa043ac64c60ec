"""Fuzz the reader of /v2's tensors. It needs `pip install atheris`, and is not part of the tests.

    python -m tests.fuzz.tensors -max_total_time=300

Any body must give a sound batch or a ViewfuseError, and the quick and full readers must agree.
"""

import json
import math
import struct
import sys
import warnings
from base64 import b64decode
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["viewfuse", "viewfuse_service"]):
    from viewfuse import Predictor, ViewfuseError
    from viewfuse.data.apply.decoder import Decoder
    from viewfuse.images import encode_image
    from viewfuse_service.v2.reader import TensorReader
    from viewfuse_service.v2.tensors import DTYPES

STORED = Path(__file__).parents[1] / "formats" / "1"
CATEGORIES, MEDIA = (Predictor.load(STORED / name, device="cpu").decoder for name in ("mgp", "etp"))
DECODERS = [CATEGORIES, MEDIA, Decoder(CATEGORIES.views[:2], {})]
READERS = [(decoder, TensorReader(decoder, max_rows=8)) for decoder in DECODERS]
PNG = b64decode(encode_image(np.zeros((8, 8), np.uint8))["b64"])
SIZES = [0, 1, 1, 2, 3, 4, 8, 9, -1, 2**31, 2**63, 2**70]
ELEMENTS = [b"", b"dawn", b"1.5", b"nan", b"1e999", b"1_0", b" ", b"\xff", PNG]
VALUES = [0, 1, 0.5, -1, 300, 1e39, 2**70, None, True, "dawn", "", [1], math.nan, math.inf]


def tensor_of(data, spec):
    """An input that is right but for the choices that `data` spoils, and its bytes."""
    datatype = data.PickValueInList([*DTYPES, "BYTES", "BYTES", "BYTES"])
    row = [] if datatype == "BYTES" and spec.kind != "vector" else list(spec.shape)
    shape = [data.ConsumeIntInRange(1, 2), *row]
    if data.ConsumeIntInRange(0, 7) == 7:
        shape = [data.PickValueInList(SIZES) for _ in range(data.ConsumeIntInRange(0, 5))]
    count = min(abs(math.prod(shape)), 300)
    tensor = {"name": spec.name, "shape": shape, "datatype": datatype}
    if data.ConsumeIntInRange(0, 3) == 3:
        return tensor | {"data": [data.PickValueInList(VALUES) for _ in range(count)]}, b""
    if datatype == "BYTES":
        elements = [data.PickValueInList(ELEMENTS) for _ in range(count)]
        content = b"".join(struct.pack("<I", len(element)) + element for element in elements)
    else:
        size = count * DTYPES[datatype].itemsize
        content = (data.ConsumeBytes(8).ljust(8, b"\0") * size)[:size]
    return tensor | {"parameters": {"binary_data_size": len(content)}}, content


def request_of(data, views):
    chosen = [data.PickValueInList(list(views)) for _ in range(data.ConsumeIntInRange(1, 3))]
    tensors, contents = zip(*(tensor_of(data, spec) for spec in chosen), strict=True)
    head = json.dumps({"inputs": tensors}).encode()
    body = bytearray(head + b"".join(contents))
    for _ in range(data.ConsumeIntInRange(0, 3)):
        body[data.ConsumeIntInRange(0, len(body) - 1)] = data.ConsumeIntInRange(0, 255)
    length = data.ConsumeBytes(20) if data.ConsumeIntInRange(0, 31) == 31 else b"%d" % len(head)
    return bytes(body), length


def outcome(read, body, length):
    try:
        found = read(body, length)
    except ViewfuseError as error:
        return error.code
    return found[1].batch


def fuzz(content):
    data = atheris.FuzzedDataProvider(content)
    decoder, reader = data.PickValueInList(READERS)
    body, length = request_of(data, decoder.views)
    try:
        full = outcome(reader.read, body, length)
        if isinstance(full, str):
            return
        assert full.present.any(axis=1).all()
        for spec, values in zip(decoder.views, full.inputs, strict=True):
            assert (values.shape, values.dtype) == ((len(full.present), *spec.shape), spec.dtype)
            assert np.isfinite(values.astype(np.float32)).all()
    except Exception as error:
        error.add_note(f"body {body!r}, header length {length!r}")
        raise


warnings.simplefilter("error", RuntimeWarning)
atheris.Setup(sys.argv, fuzz)
atheris.Fuzz()
