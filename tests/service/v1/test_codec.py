"""The reader and the writer give exactly what the library does."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.toy import VECTORS, random_rows
from viewfuse import Predictions, ViewfuseError
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.records import Instances
from viewfuse_service import json_text
from viewfuse_service.inference.batcher import Run, RunPart
from viewfuse_service.v1.reader import InstanceReader
from viewfuse_service.v1.schemas import PredictRequest, PredictResponse
from viewfuse_service.v1.writer import RecordWriter

DECODER = Decoder(VECTORS, {})
SEEDED = settings(derandomize=True, deadline=None, max_examples=100, database=None)
NUMBERS = st.floats(allow_nan=False) | st.integers(-(2**70), 2**70) | st.floats(-9, 9)
INSTANCE = st.fixed_dictionaries(
    {},
    optional={
        v.name: st.none() | st.lists(NUMBERS, min_size=v.width, max_size=v.width) for v in VECTORS
    },
)
JSON = st.recursive(
    st.text('[]{},"\\ a', max_size=6) | st.integers(0, 9),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text('{,"\\', max_size=3), inner)
    ),
    max_leaves=12,
)


@SEEDED
@given(st.lists(INSTANCE, min_size=1, max_size=3))
def test_the_reader_agrees_with_the_decoder(instances):
    reader, body = InstanceReader(DECODER, 10), json.dumps({"instances": instances}).encode()
    try:
        expected = DECODER.from_instances(instances)
    except ViewfuseError:
        with pytest.raises(ViewfuseError):
            reader.read(body)
        return
    PredictRequest.model_validate_json(body)
    for batch in (reader.read(own).batch for own in (body, body.ljust(100_000))):
        np.testing.assert_array_equal(batch.present, expected.present, strict=True)
        for found, wanted in zip(batch.inputs, expected.inputs, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize(
    "instances",
    [
        '[{"b": [[1], [2], [3]]}]',
        '[{"b": [1, 2, 3, []]}]',
        '[{"b": [1, 2]}, {"b": [1, 2, 3, 4]}]',
        '[{"c": [true]}]',
        '[{"c": ["1"]}]',
        '[{"c": [null]}]',
        '[{"c": [1e999]}]',
        '[{"c": [-1e39]}]',
        '[{"c": [NaN], "b": [1, 2, 3]}]',
        '[{"c": [1]}, {"c": null}]',
        '[{"c": [1]}, null]',
        "[[1]]",
        '{"c": [1], "b": [1, 2, 3]}',
        '[{"c": [1]}]} {',
        "[" * 5000 + "]" * 5000,
    ],
    ids=lambda text: text[:40],
)
@pytest.mark.parametrize("length", [0, 100_000])
def test_a_faulty_body_of_any_length_is_refused(instances, length):
    reader = InstanceReader(DECODER, 10)
    assert len(reader.read(b'{"instances": [{"c": [1], "b": null}]}'.ljust(length)).batch) == 1
    with pytest.raises(ViewfuseError):
        reader.read((b'{"instances": %b}' % instances.encode()).ljust(length))


@pytest.mark.parametrize(
    "instance",
    [{"c.0": "1" * 10_001}, {"c": [1], "k" * 10_001: 1}, {"c": [1], "id": "k" * 10_001}],
    ids=["cell", "key", "id"],
)
def test_a_text_past_the_limit_is_refused(instance):
    with pytest.raises(ViewfuseError, match="at most 10,000 characters, got 10,001"):
        InstanceReader(DECODER, 10).read(json.dumps({"instances": [instance]}).encode())


@pytest.mark.parametrize("rows", [1, 128, 300])
@pytest.mark.parametrize("classes", [('a"\\', "null", "größe"), (1, 5, 2**70)])
@pytest.mark.parametrize("parts", [False, True])
def test_the_writer_equals_to_records(toy, rows, classes, parts):
    batch = DECODER.from_instances(random_rows(rows))
    outputs = toy.run(batch)
    if parts:
        outputs["variance_parts"] = outputs["variance"] / 3
    manifest = toy.manifest.model_copy(update={"classes": classes})
    body = RecordWriter("toy", manifest).write(RunPart(Run(outputs, batch)), Instances(batch)).body
    expected = Predictions.from_outputs(outputs, batch.present, classes, toy.view_names)
    assert json.loads(body)["predictions"] == expected.to_records()
    PredictResponse.model_validate_json(body, strict=True)


@SEEDED
@given(JSON)
def test_commas_are_counted_by_depth_outside_strings(value):
    expected = np.zeros(json_text.MAX_DEPTH + 1, dtype=int)

    def walk(item, depth):
        if isinstance(item, list | dict):
            expected[depth] += max(len(item) - 1, 0)
            for child in item.values() if isinstance(item, dict) else item:
                walk(child, depth + 1)

    walk(value, 1)
    np.testing.assert_array_equal(json_text.commas_by_depth(json.dumps(value).encode()), expected)


def test_a_string_may_span_the_scanners_chunks():
    text = json.dumps([["[," * 400_000, 1], 2, 3]).encode()
    assert json_text.commas_by_depth(text)[:4].tolist() == [0, 2, 1, 0]
