"""Decode a sound's file to one channel, at the rate that a model takes."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile
from scipy.signal import resample_poly

from viewfuse.batch import Array
from viewfuse.errors import InputError, placed
from viewfuse.schema.files import FILES, open_file
from viewfuse.schema.views.sound import MOST_CHANNELS, RATES, SoundView

_BLOCK_FRAMES = 1 << 16
_LOUDEST = 2.0**31
"""Some programs write the integers of PCM into a file of floats."""
_UNKNOWN_SIZE = 0x7FFF0000
"""A program that streams a WAV file cannot know its size, and gives 0 or at least this."""
_OGG_PAGE = 65_307
"""The most bytes in one."""
_MP3_SLACK = 0.9
"""An MP3 file without an index only lets its length be estimated."""


@contextmanager
def opened(value: Any) -> Iterator[soundfile.SoundFile]:
    """A sound whose header is within the limits, not yet decoded. Faults inside name its file."""
    if not isinstance(value, FILES):
        found = (
            "a string: a path must be a Path" if isinstance(value, str) else type(value).__name__
        )
        expected = f'expected a sound file, as {{"b64": "…"}}, bytes or a Path, got {found}'
        raise InputError(expected, code="wrong_type")
    name = value if isinstance(value, Path) else None
    with placed(file=name), open_file(value, "bad_sound") as file:
        _check_container(file)
        try:
            with soundfile.SoundFile(file) as sound:
                if not RATES[0] <= sound.samplerate <= RATES[1] or sound.channels > MOST_CHANNELS:
                    raise InputError(
                        f"expected {RATES[0]:,} to {RATES[1]:,} Hz and at most {MOST_CHANNELS} "
                        f"channels, got {sound.samplerate:,} Hz and {sound.channels}",
                        code="bad_sound",
                    )
                if sound.frames >= 2**62:  # How libsndfile marks a stream whose end is lost.
                    raise _damaged()
                yield sound
        except soundfile.SoundFileError:
            raise _damaged() from None


def check_length(sound: soundfile.SoundFile, most_seconds: float) -> None:
    if sound.frames > most_seconds * sound.samplerate:
        raise InputError(
            f"expected at most {most_seconds:.3g} seconds, got "
            f"{sound.frames / sound.samplerate:,.1f}: cut the recording into clips",
            code="too_long",
        )


def decode(sound: soundfile.SoundFile, rate: int) -> Array:
    """The mean of the channels, without the exact zeros that pad it at either end."""
    blocks = [np.zeros(0, np.float32)]
    while len(block := sound.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)):
        if not np.abs(block).max() <= _LOUDEST:
            raise InputError("expected finite samples, got others", code="non_finite")
        blocks.append(block.mean(axis=1))
    samples = np.concatenate(blocks)
    if len(samples) < sound.frames * (_MP3_SLACK if sound.format == "MP3" else 1):
        raise _damaged()
    if not len(samples):
        raise InputError("cannot read the sound: it is cut, or has no samples", code="bad_sound")
    # The filter's length grows with the terms of the ratio, which an odd rate makes large.
    ratio = Fraction(rate, sound.samplerate).limit_denominator(1000)
    return _unpadded(resample_poly(_unpadded(samples), ratio.numerator, ratio.denominator))


def encode(samples: Array, rate: int, subtype: str) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format="WAV")
    return file.getvalue()


def _unpadded(samples: Array) -> Array:
    return np.trim_zeros(samples) if samples.any() else samples


def _check_container(file: IO[bytes]) -> None:
    """Other formats' parsers never see a caller's bytes, and a file that is cut is named."""
    start, size = file.read(12), file.seek(0, io.SEEK_END)
    file.seek(0)
    if not re.match(SoundView.signature, start, re.DOTALL):
        found = "another kind of file" if start else "an empty file"
        raise InputError(f"expected a WAV, FLAC, Ogg or MP3 file, got {found}", code="bad_sound")
    # The size leaves out these first 8 bytes, which some programs count all the same.
    if start.startswith(b"RIFF") and size < int.from_bytes(start[4:8], "little") < _UNKNOWN_SIZE:
        raise _damaged()
    if start.startswith(b"OggS"):
        file.seek(max(size - _OGG_PAGE, 0))
        last = file.read().rpartition(b"OggS\0")[2]
        file.seek(0)
        # A page's header ends in the number of its segments, and then the size of each.
        if len(last) < 22 or len(last) < 22 + last[21] + sum(last[22 : 22 + last[21]]):
            raise _damaged()


def _damaged() -> InputError:
    return InputError("cannot read the sound: it is cut or damaged", code="bad_sound")
