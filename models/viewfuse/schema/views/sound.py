"""A view of sound files. Their libraries are slow to load, so only a model with one does that."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import InputError
from viewfuse.schema.files import encode_file, files_of_tensor, sent_files
from viewfuse.schema.unpacking import unpacking
from viewfuse.schema.views.base import Faults, ViewDecoder
from viewfuse.schema.views.recording import Recording, lengths

MOST_SECONDS, MOST_CHANNELS, RATES = 60, 32, (1000, 384_000)
REQUEST_SAMPLE_LIMIT = 250_000_000
"""The most samples in the base64 sounds of one view and call: a few kB can unpack to millions."""
_EXAMPLE_SECONDS, _EXAMPLE_FRAME = 2, 256


class SoundView(Recording):
    """The graph takes one channel of float32, from −1 to 1."""

    kind: Literal["sound"] = "sound"
    rate: int
    """The samples a second that every file is brought to."""

    dtype: ClassVar[str] = "float32"
    cell_type: ClassVar[str] = "binary"
    suffixes: ClassVar[tuple[str, ...]] = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3")
    signature: ClassVar[bytes] = rb"(RIFF|RIFX|RF64)....WAVE|fLaC|OggS|ID3|\xff[\xe2-\xe7\xf2-\xfd]"

    def stretch(self, channel: int, start: int, stop: int) -> tuple[str, dict[str, float]]:
        first, last = round(start / self.rate, 3), round(stop / self.rate, 3)
        return f"{first:g}-{last:g} s", {"start": first, "stop": last}

    def describe(self) -> str:
        return f"sound of up to {self.steps / self.rate:g} s at {self.rate:,} Hz"

    def decoder(self, files: Mapping[str, bytes]) -> ViewDecoder:
        return self._decode

    def from_tensor(self, tensor: Array) -> Any:
        return files_of_tensor(tensor)

    def originals(self, values: Any, inputs: Array) -> list[Any]:
        return sent_files(values)

    def show(self, row: Array, original: Any = None) -> Any:
        from viewfuse.sounds import encode

        return encode_file(original or encode(row[0, : lengths(row)], self.rate, "FLOAT"))

    def examples(self, inputs: Array, values: Array) -> list[Any]:
        """Noise with the mean spectrogram of the clips, which holds nobody's voice."""
        from scipy.signal import ShortTimeFFT

        from viewfuse.sounds import encode

        fourier = ShortTimeFFT(np.hanning(_EXAMPLE_FRAME), _EXAMPLE_FRAME // 4, self.rate)
        ends = lengths(inputs).clip(min=_EXAMPLE_FRAME)
        steps = min(int(np.median(ends)), _EXAMPLE_SECONDS * self.rate)
        noise = fourier.stft(np.random.default_rng(0).standard_normal(steps))
        levels = np.zeros(noise.shape)
        for row, end in zip(inputs, ends, strict=True):
            own = np.abs(fourier.stft(np.nan_to_num(row[0, :end])))
            frames = np.linspace(0, own.shape[1] - 1, noise.shape[1]).round().astype(int)
            levels += np.log(own[:, frames] + 1e-6) / len(inputs)
        samples = fourier.istft(np.exp(levels) * noise / np.abs(noise).mean(), k1=steps)
        return [encode_file(encode(samples.clip(-1, 1), self.rate, "PCM_16"))]

    def _decode(self, values: Any, faults: Faults = None) -> tuple[Array, Array]:
        from viewfuse import sounds

        unpacked = 0

        def decode(value: Any) -> Array:
            nonlocal unpacked
            with sounds.opened(value) as sound:
                sounds.check_length(sound, self.steps / self.rate)
                unpacked += sound.frames * sound.channels * isinstance(value, Mapping)
                if unpacked > REQUEST_SAMPLE_LIMIT:
                    raise InputError(
                        f"expected at most {REQUEST_SAMPLE_LIMIT:,} samples in the sounds of one "
                        "request, got more: send fewer",
                        code="too_long",
                    )
                with unpacking.get()(sound.frames * sound.channels):
                    return self.padded(sounds.decode(sound, self.rate)[None, : self.steps])

        return self._decode_rows(decode, values, faults)
