"""Notice a new class of an update that is probably an old one under another name."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np

from viewfuse import Predictor
from viewfuse.artifact.store import Artifact
from viewfuse.data.apply.datasets import align
from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import class_positions
from viewfuse.data.names import bare
from viewfuse.progress import Progress
from viewfuse.schema.record import Label

ALIKE_SPELLING = 0.85
"""About one letter in seven may differ, as in "sparrow" and "sparow"."""
FEWEST_ROWS, MOST_ROWS = 3, 100
ALIKE_ROWS = 2 / 3
"""The share of a twin's rows that the old model gives to one class, without the OOD flag."""


def warn_of_twins(
    parent: Artifact, rows: Dataset, new: Sequence[Label], progress: Progress
) -> None:
    model = Predictor(parent.manifest, parent.served_files(), device="cpu")
    if twins := [f"{a!r} and {b!r} {why}" for a, b, why in _twins(model, rows, new)]:
        progress.warn(
            f"new classes look like old ones: {'; '.join(twins)}. If they are the same, mend the "
            "labels and update again, after `viewfuse rollback` if you saved over the old model"
        )


def _twins(
    parent: Predictor, rows: Dataset, new: Sequence[Label]
) -> Iterator[tuple[Label, Label, str]]:
    positions = class_positions(rows.labels, new)
    for position, label in enumerate(new):
        likeness, old = max((_likeness(label, old), old) for old in parent.classes)
        own = np.flatnonzero(positions == position)[:MOST_ROWS]
        if likeness >= ALIKE_SPELLING:
            yield label, old, "are spelt alike"
        elif len(own) >= FEWEST_ROWS:
            answers = parent.predict_batch(align(rows.take(own), parent.decoder).batch)
            taken = answers.probabilities.argmax(1)[~answers.ood]
            counts = np.bincount(taken, minlength=1)
            if counts.max() >= ALIKE_ROWS * len(own):
                old = parent.classes[int(counts.argmax())]
                yield (
                    label,
                    old,
                    f"are one class to the old model in {counts.max()} of {len(own)} rows",
                )


def _likeness(first: Label, second: Label) -> float:
    """Names that differ in a number, such as grade_1 and grade_2, are meant to differ."""
    names = bare(str(first)), bare(str(second))
    numbers = [[int(digits) for digits in re.findall(r"-?\d+", str(n))] for n in (first, second)]
    return SequenceMatcher(None, *names).ratio() if all(names) and numbers[0] == numbers[1] else 0
