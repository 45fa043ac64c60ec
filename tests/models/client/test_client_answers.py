"""Against a real server, a client gives what `Predictor` gives."""

import asyncio
import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from PIL import Image

from tests.support.mixed_model import FEATURES, NAME, TABLE, mixed_views, served_folder
from tests.support.server import serving
from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor, ViewfuseError
from viewfuse.client import AsyncClient, Client
from viewfuse.errors import InputError

KEY = "clé-secrète"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, mgp_artifact, etp_artifact):
    return served_folder(tmp_path_factory, mgp_artifact, etp_artifact)


@pytest.fixture(scope="module")
def url(folder):
    # The limit is below the client's own, so that a long batch meets a 413.
    with serving(folder, "--max-rows", 100, env={"VIEWFUSE_API_KEY": KEY}) as server:
        yield server.url


@pytest.fixture(scope="module")
def client(url):
    with Client(url, api_key=KEY) as client:
        yield client


@pytest.fixture(scope="module")
def local(folder):
    return {path.name: Predictor.load(path, device="cpu") for path in folder.iterdir()}


def assert_same(found, expected):
    for field in dataclasses.fields(expected):
        ours, theirs = getattr(found, field.name), getattr(expected, field.name)
        if not isinstance(theirs, np.ndarray):
            assert ours == theirs
            continue
        assert (ours.shape, ours.dtype, ours.flags.writeable) == (theirs.shape, theirs.dtype, False)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, err_msg=field.name)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=field.name)


@pytest.mark.parametrize("model", ["blobs", "blobs-etp"])
def test_a_long_batch_with_missing_views(client, local, model):
    views = arrays(blobs(330, seed=3))
    views["image"][::3] = np.nan
    views["sound"][::5] = np.nan
    assert_same(client.predict(model, views), local[model].predict(views))


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows.astype(np.float32),
        lambda rows: rows > 0,
        lambda rows: rows.astype(np.int8),
        np.asfortranarray,
        scipy.sparse.csr_matrix,
        pd.DataFrame,
        lambda rows: [list(rows[0]), None, tuple(rows[2]), [np.nan] * 8, rows[4]],
        lambda rows: None,
    ],
)
def test_every_form_of_a_vector_view(client, local, convert):
    views = arrays(blobs(5, seed=4))
    views["image"] = convert(views["image"])
    assert_same(client.predict("blobs", views), local["blobs"].predict(views))


def test_categories_images_and_texts(client, local, tmp_path):
    views, _ = mixed_views(8, seed=1)
    assert_same(client.predict(NAME, views), local[NAME].predict(views))

    photos, png = views["photo"], io.BytesIO()
    Image.fromarray(photos[0]).save(png, "PNG")
    Image.fromarray(photos[1]).resize((50, 40)).save(tmp_path / "photo.jpg")
    views["photo"] = [
        png.getvalue(),
        tmp_path / "photo.jpg",
        Image.fromarray(photos[2]).convert("P"),
        photos[3] / 255,
        photos[4].tolist(),
        photos[5][..., 0],
        np.full((8, 8, 3), np.nan),
        None,
    ]
    views["note"] = pd.Series([None, "naïve null 海", *views["note"][2:]])
    views[TABLE] = pd.DataFrame(views[TABLE], columns=FEATURES).iloc[:, ::-1]
    assert_same(client.predict(NAME, views), local[NAME].predict(views))


def test_no_rows_give_no_answers(client, local):
    views = arrays(blobs(3).take(slice(0)))
    for model in ("blobs", "blobs-etp"):
        assert_same(client.predict(model, views), local[model].predict(views))


@pytest.mark.parametrize(
    "views",
    [
        {"sound": np.ones((2, 4))},
        {"sound": np.full((1, 3), np.inf), "image": np.ones((1, 8))},
        {"sound": [[1.0, True, 2.0]]},
        {"sound": [[1.0, object(), 2.0]]},
        {"sound": np.full((1, 3), np.nan)},
        {"sound": np.ones((2, 3)), "image": np.ones((1, 8))},
        {"sound": "123"},
        {"smell": np.ones((1, 3))},
        {},
        [np.ones((1, 3))],
    ],
)
def test_bad_input_has_the_code_that_predictor_gives(client, local, views):
    with pytest.raises(InputError) as expected:
        local["blobs"].predict(views)
    with pytest.raises(InputError) as found:
        client.predict("blobs", views)
    assert found.value.code == expected.value.code


def test_an_error_counts_rows_from_the_start_of_the_batch(client):
    rows = [[1.0, 2.0, 3.0]] * 300
    with pytest.raises(InputError, match=r"^instance 300, view 'sound': expected 3 features"):
        client.predict("blobs", {"sound": [*rows, [1.0]]})


def test_models_and_the_servers_other_errors(client, url, local):
    assert client.models() == sorted(local)
    assert client.describe(NAME)["version"] == local[NAME].version
    with pytest.raises(ViewfuseError, match="birds") as error:
        client.describe("birds")
    assert error.value.code == "unknown_model"
    with Client(url, api_key="wrong") as stranger, pytest.raises(ViewfuseError) as error:
        stranger.models()
    assert error.value.code == "unauthorized"


def test_concurrent_async_calls_get_their_own_answers(url, local):
    batches = [arrays(blobs(rows, seed=rows)) for rows in (1, 3, 5, 120)]

    async def ask():
        async with AsyncClient(url, api_key=KEY) as client:
            assert await client.models() == sorted(local)
            assert (await client.describe("blobs"))["method"] == "mgp"
            return await asyncio.gather(*(client.predict("blobs", views) for views in batches))

    for found, views in zip(asyncio.run(ask()), batches, strict=True):
        assert_same(found, local["blobs"].predict(views))


def test_partial_keeps_each_bad_row_in_its_place(client, url, local):
    views = arrays(blobs(120, seed=4))
    expected = local["blobs"].predict({"sound": views["sound"]})
    rows = views["sound"].tolist()
    rows[3][0], rows[110] = (
        np.inf,
        [1.0] * 99,
    )  # The client finds the first, and the server the second.
    records = client.predict_partial("blobs", {"sound": rows})
    errors = {
        n: (r["error"].partition(",")[0], r["code"]) for n, r in enumerate(records) if "error" in r
    }
    assert errors == {3: ("instance 3", "non_finite"), 110: ("instance 110", "wrong_width")}
    found = [record["probabilities"] for record in records if "error" not in record]
    np.testing.assert_allclose(found, np.delete(expected.probabilities, [3, 110], 0), atol=1e-4)
    assert client.predict_partial("blobs", []) == []

    async def ask():
        async with AsyncClient(url, api_key=KEY) as other:
            return await other.predict_partial("blobs", [{"sound": rows[110]}])

    assert [record["code"] for record in asyncio.run(ask())] == ["wrong_width"]
