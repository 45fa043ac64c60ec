"""What a signal and a sound decode to, and what they refuse."""

import base64

import numpy as np
import pytest

from tests.support.recordings import RATE, sound_file
from viewfuse.data.apply.decoder import Decoder
from viewfuse.errors import InputError
from viewfuse.schema.views.recording import lengths
from viewfuse.schema.views.signal import SignalView
from viewfuse.schema.views.sound import SoundView

SIGNAL = SignalView(name="v", width=12, channels=2, zeros_pad=True, missing=("-999",))
SOUND = SoundView(name="v", width=RATE, rate=RATE)


def decode(spec, value):
    row = Decoder([spec], {}).from_views({"v": [value]}).inputs[0][0]
    return row[:, : lengths(row)]


def hum(rate, seconds=0.5):
    return 0.5 * np.cos(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize("padding", [np.nan, None, 0, -999])
def test_padding_is_dropped(padding):
    padded = [[None, 1, 0, 3, *[padding] * 20], [None, 4, 0, None, *[padding] * 20]]
    np.testing.assert_array_equal(decode(SIGNAL, padded), [[1, 0, 3], [4, 0, np.nan]])


def test_zeros_stay_where_training_had_them_as_readings():
    assert decode(SIGNAL.model_copy(update={"zeros_pad": False}), np.eye(2, 4)).shape == (2, 4)
    assert decode(SIGNAL, np.zeros((2, 4))).shape == (2, 4)


@pytest.mark.parametrize(
    ("value", "code", "words"),
    [
        ([[1, 2], [3]], "wrong_shape", "channels of one length"),
        ([[1, 2], 3], "wrong_shape", "channels of one length"),
        (np.ones((5, 2)), "wrong_shape", "put the channels first"),
        (np.ones((2, 7)), "too_long", "at most 6 steps, got 7"),
        (np.broadcast_to(1.0, (2, 10**10)), "too_long", "100,000 steps"),
        ([[1, "2"], [3, 4]], "wrong_type", "a str in it"),
        ([[1, True], [3, 4]], "wrong_type", "a bool in it"),
        ([[1, np.inf], [3, 4]], "non_finite", "finite"),
        ([[1, 10**400], [3, 4]], "non_finite", "finite"),
        ({"b64": ""}, "wrong_type", "got dict"),
    ],
)
def test_a_bad_signal_is_named(value, code, words):
    with pytest.raises(InputError, match=f"instance 0, view 'v': .*{words}") as error:
        decode(SIGNAL, value)
    assert error.value.code == code


@pytest.mark.parametrize(
    ("rate", "form", "subtype", "margin"),
    [
        (8000, "WAV", "PCM_U8", 1 / 128),
        (44_100, "WAV", "PCM_24", 2e-3),
        (11_025, "WAV", "FLOAT", 2e-3),
        (4000, "FLAC", None, 2e-3),
        (48_000, "OGG", None, 0.05),
        (22_050, "MP3", None, 0.05),
    ],
)
def test_a_sound_is_the_same_at_any_rate_depth_and_number_of_channels(rate, form, subtype, margin):
    stereo = hum(rate)[:, None] * [1.5, 0.5]
    found = decode(SOUND, sound_file(stereo, rate, form, subtype))[0]
    np.testing.assert_allclose(found[200:3800], hum(RATE)[200:3800], atol=margin)


def test_digital_silence_round_a_sound_is_padding():
    clean, padded = (decode(SOUND, sound_file(np.pad(hum(16_000), n), 16_000)) for n in (0, 999))
    np.testing.assert_array_equal(clean, padded)


def test_what_is_shown_decodes_to_the_same_input():
    row = SOUND.padded(decode(SOUND, sound_file(hum(44_100), 44_100)))
    np.testing.assert_array_equal(SOUND.padded(decode(SOUND, SOUND.show(row))), row)


@pytest.mark.parametrize("form", ["WAV", "FLAC", "OGG", "MP3"])
def test_a_cut_file_is_named(tmp_path, form):
    content = sound_file(np.random.default_rng(0).uniform(-0.5, 0.5, 9 * RATE), form=form)
    (path := tmp_path / "cut").write_bytes(content[: 2 * len(content) // 3])
    with pytest.raises(InputError, match=r"file .*cut: cannot read the sound: it is cut"):
        decode(SOUND.model_copy(update={"width": 10 * RATE}), path)


@pytest.mark.parametrize(
    ("value", "code", "words"),
    [
        (sound_file(np.zeros(100 * RATE), form="FLAC"), "too_long", "at most 1 seconds, got 100"),
        (sound_file(np.zeros((9, 33))), "bad_sound", "at most 32 channels"),
        (sound_file(np.zeros(0)), "bad_sound", "no samples"),
        (sound_file([np.nan], subtype="FLOAT"), "non_finite", "finite samples"),
        (sound_file(hum(RATE), form="AIFF"), "bad_sound", "another kind of file"),
        ({"b64": base64.b64encode(b"RIFF\0\0\0\0WAVEjunk").decode()}, "bad_sound", "damaged"),
        ("clip.wav", "wrong_type", "a path must be a Path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_sound_is_named(value, code, words):
    with pytest.raises(InputError, match=words) as error:
        decode(SOUND, value)
    assert error.value.code == code
