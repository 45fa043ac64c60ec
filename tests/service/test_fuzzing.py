"""No request, however it is mangled, gets a 500."""

import copy
import http.client
import json
import random
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.service.toy import ROW
from viewfuse_service.v2.tensors import DTYPES

ODD_VALUES = [
    *(None, True, "", "\0", "b", "photo", [], {}, [[]], [None], ["x"], 0.5, float("nan"), 1e308),
    *(-1, 0, 1, 2, 3, 6, 1000, 2**31 - 1, 2**31, 2**64, [0, 3], [2**31 - 1] * 4, [2, 1], [2, 1, 1]),
    *("BYTES", *DTYPES, [2, 0, 6], [1, 1, 1, 1], [[1], [2]], [[[1]]], {"b64": 1}),
]


def packed(*elements):
    return b"".join(struct.pack("<I", len(element)) + element for element in elements)


def binary_request(**tensors):
    inputs = [
        {
            "name": name,
            "shape": shape,
            "datatype": kind,
            "parameters": {"binary_data_size": len(raw)},
        }
        for name, (shape, kind, raw) in tensors.items()
    ]
    outputs = [{"name": "label", "parameters": {"binary_data": True}}]
    header = {"id": "1", "inputs": inputs, "outputs": outputs}
    return header, b"".join(raw for *_, raw in tensors.values())


SEEDS = [
    (
        "/v2/models/toy/infer",
        *binary_request(
            b=([2, 3], "FP32", np.ones(6, "f4").tobytes()), c=([2, 1], "FP64", np.ones(2).tobytes())
        ),
    ),
    (
        "/v2/models/mixed/infer",
        *binary_request(
            note=([2], "BYTES", packed(b"gull", b"")),
            form=([2, 2], "BYTES", packed(b"1.5", b"red", b"2", b"green")),
            photo=([2, 6, 6], "UINT8", bytes(72)),
        ),
    ),
    (
        "/v2/models/mixed/infer",
        {
            "inputs": [
                {"name": "form", "shape": [2, 2], "datatype": "BYTES", "data": ["1", "red"] * 2},
                {"name": "photo", "shape": [2, 1, 1, 1], "datatype": "FP32", "data": [0, 1]},
            ]
        },
        b"",
    ),
    ("/v1/models/toy:predict", {"instances": [ROW, {"c": [1]}]}, b""),
    ("/v1/models/mixed:predict", {"instances": [{"photo": [[[1]]], "form": [1, "red"]}]}, b""),
]


def mangle_fields(value, draw):
    """Replace or drop one value somewhere inside."""
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and draw.random() < 0.85:
        mangle_fields(value[key], draw)
    elif draw.random() < 0.15:
        del value[key]
    else:
        value[key] = draw.choice(ODD_VALUES)


def mangle_bytes(content, draw):
    start = draw.randrange(len(content))
    size = draw.choice([1, 1, 4, 8])
    filler = draw.choice([draw.randbytes(size), b"\xff" * size, b"\0" * size, b"", b"\x7f\xf0"])
    return content[:start] + filler + content[start + size :]


@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_mangled_requests(server, seed):
    draw, statuses = random.Random(seed), Counter()
    connection = http.client.HTTPConnection(*server.address, timeout=120)
    for _ in range(1000):
        path, header, tail = copy.deepcopy(SEEDS[seed])
        way = draw.choice(["fields", "fields", "text", *(["tail", "tail", "length"] * bool(tail))])
        if way == "fields":
            mangle_fields(header, draw)
        text = json.dumps(header).encode()
        text = mangle_bytes(text, draw) if way == "text" else text
        tail = mangle_bytes(tail, draw) if way == "tail" else tail
        length = len(text) + (draw.randint(-300, 300) if way == "length" else 0)
        connection.request("POST", path, text + tail, {"Inference-Header-Content-Length": length})
        response = connection.getresponse()
        answer = response.read()
        assert response.status in (200, 400, 413, 422), (text, tail, answer)
        assert response.status == 200 or set(json.loads(answer)) == {"error", "code"}
        statuses[response.status] += 1
    connection.close()
    assert min(statuses[200], statuses[400], statuses[422]) >= 10, statuses
    assert server.log(), "every line of stderr is still JSON, so nothing warned"


def test_schemathesis_finds_no_fault(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "mixed"\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
    checks += "response_schema_conformance,unsupported_method"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--checks", checks, "--phases", "examples,coverage,fuzzing"]
    command += ["--max-examples", "20", "--seed", "1", "--suppress-health-check", "all"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-4000:]
