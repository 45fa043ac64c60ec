"""Rows by name, `partial` and pasted text, against a real server."""

import json
from collections import UserDict

import numpy as np
import pytest

from tests.service.toy import ROW, VECTORS, random_rows
from tests.service.wire import PREDICT, assert_error, roughly, solo
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.apply.records import read_records
from viewfuse.images import encode_image
from viewfuse.schema.roles import ColumnRoles
from viewfuse_service.v1.reader import InstanceReader
from viewfuse_service.v1.schemas import ParseResponse, PredictResponse

MIXED = "/v1/models/mixed:predict"


def flat(row):
    return {f"{view}.{n}": cell for view, cells in row.items() for n, cell in enumerate(cells)}


def nested(row):
    return {view: dict(enumerate(cells)) for view, cells in row.items()}


@pytest.mark.parametrize("form", [dict, flat, nested])
@pytest.mark.parametrize("rows", [1, 900])
def test_every_form_has_the_same_answers_and_echoes_ids(client, toy, form, rows):
    lists = random_rows(rows)
    instances = [form(row) | {"id": [f"r{n}", n, None][n % 3]} for n, row in enumerate(lists)]
    body = client.post(PREDICT, json={"instances": instances}).json()
    PredictResponse.model_validate(body)
    assert [p.pop("id", None) for p in body["predictions"]] == [row["id"] for row in instances]
    assert body["predictions"] == roughly(solo(toy, lists))
    assert "warnings" not in body


@pytest.mark.parametrize("form", ["flat", "bare", "nested"])
def test_packed_rows_are_those_that_are_read_cell_by_cell(form):
    views = [
        v.model_copy(update={"features": tuple(f"{v.name}{n}" for n in range(v.width))})
        for v in VECTORS
    ]
    views[0] = views[0].model_copy(update={"fill": (1.0, 2.0, 3.0, 4.0)})
    decoder = Decoder(views, {}, ColumnRoles(label="kind", id="key"))
    reader = InstanceReader(decoder, 20_000)

    def named(row):
        cells = {view: {f"{view}{n}": c for n, c in enumerate(row[view])} for view in row}
        prefix = "{}.{}" if form == "flat" else "{1}"
        columns = {prefix.format(v, n): c for v in cells for n, c in cells[v].items()}
        return cells if form == "nested" else columns

    rows = [named(row) | {"key": n, "kind": "x"} for n, row in enumerate(random_rows(20))]
    assert all(map(decoder.numbers.pack, rows))
    expected = read_records(decoder, map(UserDict, rows))
    quick = reader.read(json.dumps({"instances": rows}).encode())
    in_pieces = reader.read(json.dumps({"instances": rows * 500}).encode())
    for found, times in ((quick, 1), (in_pieces, 500)):
        assert found.ids == expected.ids * times
        assert found.batch.present.tolist() == expected.batch.present.tolist() * times
        for ours, theirs in zip(found.batch.inputs, expected.batch.inputs, strict=True):
            np.testing.assert_array_equal(ours, np.tile(theirs, (times, 1)), strict=True)
    for cell in (None, np.nan, "NA"):
        body = json.dumps({"instances": [named({"a": [cell, 0, 0, 0]})]}).encode()
        np.testing.assert_array_equal(reader.read(body).batch.inputs[0], [[np.nan, 0, 0, 0]])


@pytest.mark.parametrize("instance", [{"c": [-999.0], "b": [1, 2, 3]}, {"c.0": -999, "b.0": 1}])
def test_a_number_that_marks_an_empty_cell_does_so_in_every_form(instance):
    views = [spec.model_copy(update={"missing": ("-999",)}) for spec in VECTORS]
    found = InstanceReader(Decoder(views, {}), 10).read(
        json.dumps({"instances": [instance]}).encode()
    )
    assert found.batch.present.tolist() == [[False, True, False]]


@pytest.mark.parametrize(("rows", "bad"), [(32, [7]), (2, [0, 1]), (1000, [0, 1, 799, 800, 999])])
def test_with_partial_a_bad_row_costs_only_its_own_answer(client, toy, rows, bad):
    instances = random_rows(rows)
    expected = solo(toy, instances)
    for place in bad:
        instances[place] = [{"b": [1, 2]}, {"c.0": "heavy"}, 5][place % 3]
    assert client.post(PREDICT, json={"instances": instances}).status_code == 422
    body = client.post(
        PREDICT, json={"instances": instances, "parameters": {"partial": True}}
    ).json()
    PredictResponse.model_validate(body)
    for place, (found, alone) in enumerate(zip(body["predictions"], expected, strict=True)):
        if place in bad:
            assert found.keys() == {"error", "code"}
            assert found["error"].startswith(f"instance {place}")
        else:
            assert [found] == roughly([alone])


def test_partial_with_images_and_texts_and_nan_as_an_empty_cell(client, mixed):
    photo = encode_image(np.eye(6, dtype=np.uint8))
    good = [{"photo": photo, "note": np.nan}, {"note": "NaN gull", "form.0": np.nan}]
    instances = [{"photo": {"b64": "AAAA"}}, good[0], {"note": [3], "photo": photo}, good[1]]
    body = json.dumps({"instances": instances, "parameters": {"partial": True}})
    found = client.post(MIXED, content=body).json()["predictions"]
    assert [row.get("code") for row in found] == ["bad_image", None, "wrong_type", None]
    assert found[1::2] == roughly(solo(mixed, [{"photo": photo}, {"note": "NaN gull"}]))


def test_keys_that_have_no_effect_are_named(client):
    body = {"instances": [ROW], "partial": True, "parameters": {"partail": True}}
    assert client.post(PREDICT, json=body).json()["warnings"] == [
        "the key 'partial' has no effect",
        "the key 'parameters.partail' has no effect",
    ]
    body["parameters"] = {"partial": "yes"}
    assert_error(client.post(PREDICT, json=body), 422, "wrong_type", "parameters.partial")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ('form.1,note,form.0\r\nGREEN,"a, ""b""\nc",55%\r\n', 'a, "b"\nc'),
        ('\ufeffform.0;form.1;note\n0,55;green;5" long', '5" long'),
        ("N/A\t$0.55\tgreen\n\t\t\n", None),
        ('{"instances": [{"form": {"0": "0,55", "1": "green"}, "note": NaN}]}', None),
    ],
)
def test_pasted_text_becomes_an_instance(client, text, note):
    body = client.post("/v1/models/mixed:parse", json={"text": text}).json()
    ParseResponse.model_validate(body)
    assert body["instance"] == {"form": [0.55, "green"]} | ({"note": note} if note else {})


def test_a_pasted_path_is_never_opened(client, tmp_path):
    text = f"photo,note\n{tmp_path}/photo.png,gull"
    body = client.post("/v1/models/mixed:parse", json={"text": text}).json()
    assert body["instance"] == {"note": "gull"}
    assert "left out 'photo'" in body["notes"][0]


@pytest.mark.parametrize("text", ["1, 2.5, -3", "[1 2.5\n -3]", "1\n2,5\n-3\n", "1;2,5;\n-3"])
def test_typed_values_of_one_view(client, text):
    body = client.post("/v1/models/toy:parse", json={"text": text, "view": "b"}).json()
    assert body["instance"] == {"b": [1, 2.5, -3]}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"text": " \n"}, "wrong_type"),
        ({"text": "a\nb\nc"}, "wrong_type"),
        ({"text": "c.0,b.0\n1"}, "wrong_width"),
        ({"text": "c.0,c.0\n1,2"}, "ambiguous"),
        ({"text": "x,y\n1,2"}, "unknown_view"),
        ({"text": "1", "view": "d"}, "unknown_view"),
        ({}, "missing_field"),
    ],
)
def test_text_that_is_no_row(client, body, code):
    assert_error(client.post("/v1/models/toy:parse", json=body), 422, code)
