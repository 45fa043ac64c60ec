import base64
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.support.media import file_of
from viewfuse.data import read_dataset
from viewfuse.errors import InputError
from viewfuse.images import encode_image
from viewfuse.schema.views.image import ImageView

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
PNG = file_of(PIXELS)
TEXT = base64.b64encode(PNG).decode()


def spec_of(shape=(6, 8, 3)):
    return ImageView(name="photo", width=int(np.prod(shape)), image_shape=shape)


def decode(value, shape=(6, 8, 3)):
    pixels, present = spec_of(shape).decoder({})([value])
    assert present.all()
    assert pixels.dtype == np.uint8
    return pixels[0]


def claiming(width, height):
    """A PNG whose header states this size, over the data of a small one."""
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def tiled(side):
    """A small TIFF that states this size for its tiles. Pillow itself writes no such tags."""
    content = file_of(PIXELS, "TIFF", tiffinfo={60_322: side, 60_323: side})
    for tag in (322, 323):
        content = content.replace(struct.pack("<H", 60_000 + tag), struct.pack("<H", tag), 1)
    return content


SAME = {
    "bytes": PNG,
    "base64": {"b64": TEXT},
    "wrapped base64": {"b64": base64.encodebytes(PNG).decode()},
    "URL-safe base64": {"b64": base64.urlsafe_b64encode(PNG).decode().rstrip("=")},
    "data URI": {"b64": f"data:image/png;base64,{TEXT}"},
    "encode_image": encode_image(PIXELS),
    "array": PIXELS,
    "int64": PIXELS.astype(np.int64),
    "float32": PIXELS.astype(np.float32) / 255,
    "list": PIXELS.tolist(),
    "list of floats": (PIXELS / 255).tolist(),
    "opaque alpha": np.dstack([PIXELS, np.full((6, 8), 255, np.uint8)]),
    "palette": file_of(Image.fromarray(PIXELS).quantize(256)),
    "TIFF": file_of(PIXELS, "TIFF"),
    "compressed TIFF": file_of(PIXELS, "TIFF", compression="tiff_lzw"),
    "BMP": file_of(PIXELS, "BMP"),
    "GIF": file_of(PIXELS, "GIF"),
    "WebP": file_of(PIXELS, "WEBP", lossless=True),
    "Pillow": Image.fromarray(PIXELS),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_pixels(form):
    np.testing.assert_array_equal(decode(SAME[form]), PIXELS)


def test_paths_and_missing_rows(tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    values = [None, tmp_path / "a.png", np.full((6, 8, 3), np.nan), float("nan")]
    pixels, present = spec_of().decoder({})(values)
    assert present.tolist() == [False, True, False, False]
    np.testing.assert_array_equal(pixels[1], PIXELS)
    assert not pixels[~present].any()


def test_a_stack_of_grey_images_needs_no_channel_axis():
    stack = np.stack([PIXELS[..., 0], PIXELS[..., 1]])
    for values in (stack, stack / 255):
        np.testing.assert_array_equal(spec_of((6, 8, 1)).decoder({})(values)[0][..., 0], stack)


def test_grey_and_colour_convert():
    luma = PIXELS @ np.array([0.299, 0.587, 0.114])
    np.testing.assert_allclose(decode(PNG, (6, 8, 1))[..., 0], luma, atol=0.51)
    np.testing.assert_array_equal(decode(file_of(PIXELS[..., 0])), PIXELS[..., [0, 0, 0]])


GREY = PIXELS[..., 0]
DEEP = {
    "16 bits": file_of(GREY.astype(np.uint16) * 257),
    "12 bits": file_of(GREY.astype(np.uint16) * 16 + 7),
    "12 bits in a TIFF": file_of((GREY.astype(np.uint16) * 16).astype(">u2"), "TIFF"),
    "mode I": Image.fromarray(GREY.astype(np.int32)),
    "mode F to 1": Image.fromarray(GREY / np.float32(255)),
    "mode F to 255": file_of(GREY.astype(np.float32), "TIFF"),
}


@pytest.mark.parametrize("form", DEEP)
def test_deep_levels_give_the_picture(form):
    np.testing.assert_array_equal(decode(DEEP[form], (6, 8, 1))[..., 0], GREY)


@pytest.mark.parametrize("step", [16, 256])
def test_a_dim_deep_image_stays_dim(step):
    dim = file_of((GREY // 8).astype(np.uint16) * step)
    np.testing.assert_array_equal(decode(dim, (6, 8, 1))[..., 0], GREY // 8)


def test_zeros_and_ones_are_black_and_white():
    mask = GREY // 128
    for form in (mask, mask.tolist(), file_of(mask), Image.fromarray(mask.astype(np.int32))):
        np.testing.assert_array_equal(decode(form, (6, 8, 1))[..., 0], mask * 255)


def test_masks_in_a_file_of_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", photo=np.stack([GREY // 128, GREY]), label=[0, 1])
    values = read_dataset(tmp_path / "a.npz").views["photo"].values
    pixels = spec_of((6, 8, 1)).decoder({})(values)[0]
    np.testing.assert_array_equal(pixels[..., 0], [GREY // 128 * 255, GREY])
    given = spec_of((6, 8, 1)).decoder({})(np.stack([GREY // 128, GREY]))[0]
    np.testing.assert_array_equal(given, pixels)


def test_transparency_lies_on_white():
    layer = np.zeros((6, 8, 4), np.uint8)
    layer[:3, :, 3] = 51
    expected = np.broadcast_to(np.repeat([204, 255], 3)[:, None, None], (6, 8, 3))
    np.testing.assert_array_equal(decode(file_of(layer)), expected)
    np.testing.assert_array_equal(decode(layer[..., 2:]), expected)
    assert (decode(file_of(Image.new("P", (8, 6)), transparency=0)) == 255).all()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_a_large_photograph_is_turned_upright_and_resized(kind):
    shown = np.zeros((240, 320, 3), np.uint8)
    shown[:120, :160] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn a quarter clockwise to view.
    pixels = decode(file_of(np.rot90(shown), kind, exif=exif))
    assert pixels[:2, :3].min() > 240
    assert max(pixels[4:].max(), pixels[:, 5:].max()) < 15


def test_cmyk_jpeg():
    red = Image.new("RGB", (8, 6), (200, 30, 30)).convert("CMYK")
    np.testing.assert_allclose(decode(file_of(red, "JPEG"))[0, 0], [200, 30, 30], atol=3)


REFUSED = {
    "a path as text": ("/tmp/photo.png", "wrong_type", "never opened"),
    "a number": (3, "wrong_type", "got int"),
    "another key": ({"path": "a.png"}, "wrong_type", "b64"),
    "b64 of no text": ({"b64": 1}, "wrong_type", "b64"),
    "no base64": ({"b64": "é!"}, "bad_image", "not valid base64"),
    "empty": ({"b64": ""}, "bad_image", "an empty file"),
    "text": (b"hello, world", "bad_image", "PNG or JPEG"),
    "another format": (file_of(PIXELS, "PPM"), "bad_image", "TIFF, BMP, GIF or WebP"),
    "pages": (
        file_of(PIXELS, "TIFF", save_all=True, append_images=[Image.fromarray(PIXELS)]),
        "bad_image",
        "several pages",
    ),
    "signed levels": (file_of(np.full((6, 8), -5, np.int32), "TIFF"), "bad_pixels", "got -5"),
    "NaN levels": (Image.new("F", (8, 6), np.nan), "bad_pixels", "got nan"),
    "huge tiles": (
        tiled(16_384),
        "image_too_large",
        "16,384 × 16,384",
    ),
    "huge GIF": (
        b"GIF89a" + struct.pack("<HH", 60_000, 60_000) + file_of(PIXELS, "GIF")[10:],
        "image_too_large",
        "25,000,000 pixels",
    ),
    "cut PNG": (PNG[:90], "bad_image", "cut or damaged"),
    "cut JPEG": (file_of(PIXELS, "JPEG")[:-30], "bad_image", "cut or damaged"),
    "just too large": (claiming(5000, 5001), "image_too_large", "25,000,000 pixels"),
    "huge": (claiming(60_000, 60_000), "image_too_large", "60,000 × 60,000"),
    "one long line": (claiming(1, 20_000_000), "image_too_large", "on a side"),
    "flat": (PIXELS.ravel(), "wrong_shape", "(144,)"),
    "channels first": (PIXELS.transpose(2, 0, 1), "wrong_shape", "(3, 6, 8)"),
    "one line of a colour image": (PIXELS[0], "wrong_shape", "(8, 3)"),
    "no pixels": ([], "wrong_shape", "(0,)"),
    "ragged": ([[1] * 8, [1] * 7], "bad_pixels", "equal length"),
    "strings": ([["1"] * 8] * 6, "bad_pixels", "only numbers"),
    "true": ([[True, *range(7)]] * 6, "bad_pixels", "only numbers"),
    "null": ([[None, *range(7)]] * 6, "bad_pixels", "only numbers"),
    "beyond int64": ([[10**30] * 8] * 6, "bad_pixels", "only numbers"),
    "256": ([[256] * 8] * 6, "bad_pixels", "got integers above that"),
    "negative": ([[-1] * 8] * 6, "bad_pixels", "got integers below 0"),
    "floats to 255": (PIXELS.astype(float), "bad_pixels", "floats from 0 to 1"),
    "some NaN": (np.where(PIXELS > 9, 0.5, np.nan), "non_finite", "NaN"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_bad_image_is_refused_by_place(fault):
    value, code, phrase = REFUSED[fault]
    with pytest.raises(InputError, match="instance 1, view 'photo'") as caught:
        spec_of().decoder({})([PIXELS, value])
    assert caught.value.code == code
    assert phrase in str(caught.value)


def test_a_bad_file_is_refused_by_name(tmp_path):
    (tmp_path / "cut.png").write_bytes(PNG[:90])
    (tmp_path / "folder.png").mkdir()
    os.mkfifo(tmp_path / "pipe.png")
    for name in ("cut.png", "folder.png", "pipe.png", "absent.png"):
        with pytest.raises(InputError, match=name):
            decode(tmp_path / name)


def test_the_images_of_a_request_share_a_limit(monkeypatch):
    monkeypatch.setattr("viewfuse.schema.views.image.REQUEST_PIXEL_LIMIT", 2 * 48)
    assert spec_of().decoder({})([{"b64": TEXT}] * 2 + [PNG] * 3)[1].all()
    with pytest.raises(InputError, match=r"instance 2.*one request"):
        spec_of().decoder({})([{"b64": TEXT}] * 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP"])
def test_a_damaged_file_gives_pixels_or_an_input_error(kind):
    draws, codes = np.random.default_rng(0), set()
    for _ in range(300):
        content = np.frombuffer(file_of(PIXELS, kind), np.uint8).copy()
        content[draws.integers(len(content), size=2)] = draws.integers(256, size=2)
        try:
            assert decode(content.tobytes()).shape == (6, 8, 3)
        except InputError as error:
            codes.add(error.code)
    assert {"bad_image"} <= codes <= {"bad_image", "bad_pixels", "image_too_large"}
