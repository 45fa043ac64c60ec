"""Generated signals and sounds, whose class is how fast they swing."""

import io

import numpy as np
import pandas as pd
import soundfile

from viewfuse.data.dataset import Dataset, ViewData

CLASSES = np.array(["fast", "mid", "slow"])
RATE = 8000


def signal(label, random):
    """Three channels in units of their own, and 40 to 59 steps."""
    steps = np.arange(random.integers(40, 60))
    waves = np.sin(steps * (1.5, 0.7, 0.3)[label] + random.uniform(0, 6, (3, 1)))
    waves += random.normal(0, 0.2, waves.shape)
    return (waves * [[1], [1000], [0.01]] + [[9.8], [0], [1e5]]).round(5)


def tone(label, random, rate=RATE):
    times = np.arange(int(rate * random.uniform(0.15, 0.3))) / rate
    pitch, level = (1800, 900, 300)[label] * random.uniform(0.9, 1.1), random.uniform(0.1, 0.5)
    wave = np.sin(2 * np.pi * pitch * times) * np.hanning(len(times))
    return level * (wave + random.normal(0, 0.02, len(times)))


def sound_file(samples, rate=RATE, form="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=form)
    return file.getvalue()


def recorded(rows, seed=0, classes=3):
    random, labels = np.random.default_rng(seed), np.arange(rows) % classes
    signals = np.fromiter((signal(label, random) for label in labels), object)
    sounds = np.array([sound_file(tone(label, random)) for label in labels], dtype=object)
    views = {"motion": ViewData(signals, "signal"), "clip": ViewData(sounds, "sound")}
    return Dataset(views, CLASSES[labels])


def values_of(dataset):
    return {name: list(view.values) for name, view in dataset.views.items()}


def steps_frame(signals, labels, names=("x", "y", "z")):
    """A row for each step of each recording."""
    return pd.concat(
        pd.DataFrame({"id": f"r{row}", "t": 0.02 * np.arange(own.shape[1]), "label": label}).assign(
            **dict(zip(names, own, strict=True))
        )
        for row, (own, label) in enumerate(zip(signals, labels, strict=True))
    )
