"""The features of one view of one row, and the edits that take each of them away."""

import re
from itertools import pairwise, product
from typing import Any, Protocol

import numpy as np

from viewfuse.batch import Array
from viewfuse.schema.views.base import ViewDecoder, ViewSpec
from viewfuse.schema.views.recording import Recording, lengths
from viewfuse.schema.views.text import leading_text
from viewfuse.schema.views.vector import VectorView

MOST_EDITS = 2048
"""Of one view in one row. A view with more is searched in blocks."""
MOST_CATEGORIES = 8
"""How many of a column's rarer categories stand for them all."""
GRID = 7
"""Regions along each side of an image. It divides the common sizes, 28 and 224."""
LEAST_REGION = 2
"""Pixels along the side of a region."""
STRETCHES, MOST_STRETCHES = 48, 10
"""Of a recording over all its channels, and at most in each."""

# Chinese and Japanese have no spaces, so each of their characters counts as a word. \w leaves out
# the combining marks of Latin, Hebrew, Arabic and the Indic scripts, which belong to their words.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_LETTER = (
    rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0eff])"
)
_WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:['’]{_LETTER}+)*|[^\w\s]")


class Features(Protocol):
    """A feature's effect is the weighted sum of what its edits take off the log odds."""

    owners: Array
    """For each edit, the number of its feature, in ascending order."""
    weights: Array

    def edited(self, edits: Array) -> tuple[Array, Array]:
        """The graph's input after each edit on its own, and whether the view is still present."""

    def describe(self, feature: int) -> tuple[str, Any]:
        """The feature's name and value."""


class Columns:
    """A number is replaced by its training median, and a category by each of the others.

    An artifact knows only which category is the commonest. So that one weighs a half, and the
    rest share the other half. A dense column of 0 and 1 counts as two categories.
    """

    def __init__(self, spec: VectorView) -> None:
        self._spec = spec
        self.typical = np.array(spec.fill or np.zeros(spec.width))
        used = np.full(spec.width, spec.sparse is None)
        used[list(spec.sparse.columns if spec.sparse else spec.unused)] = spec.sparse is not None
        counts = {column: len(names) for column, names in spec.categories.items()}
        if spec.low and spec.high and not spec.sparse:
            binary = np.equal(spec.low, 0) & np.equal(spec.high, 1) & np.isin(self.typical, (0, 1))
            counts = dict.fromkeys(np.flatnonzero(binary).tolist(), 2) | counts
        edits = []
        for column in np.flatnonzero(used).tolist():
            others = [code for code in range(counts.get(column, 0)) if code != self.typical[column]]
            others = others[:: -(-len(others) // MOST_CATEGORIES) or 1]
            edits.append((column, self.typical[column], 0.5 if others else 1.0))
            edits += [(column, code, 0.5 / len(others)) for code in others]
        columns, self.stand_ins, self.weights = np.array(edits).reshape(-1, 3).T
        self.owners = columns.astype(int)

    def describe(self, column: int, value: float) -> tuple[str, Any]:
        return self._spec.feature(column), self._spec.column(column).show(value)


class Cells:
    """The features of a vector."""

    def __init__(self, columns: Columns, row: Array) -> None:
        self._columns, self._row = columns, row
        differs = columns.stand_ins != row[columns.owners]
        self.owners, self.weights = columns.owners[differs], columns.weights[differs]
        self._stand_ins = columns.stand_ins[differs]

    def edited(self, edits: Array) -> tuple[Array, Array]:
        return _with_cells(self._row, self.owners[edits], self._stand_ins[edits])

    def alone(self, columns: Array) -> tuple[Array, Array]:
        """A typical vector with one of this row's cells in it, for each of `columns`."""
        return _with_cells(self._columns.typical, columns, self._row[columns])

    def typical(self, _: Array) -> tuple[Array, Array]:
        return self._columns.typical[None], np.ones(1, dtype=bool)

    def without_blocks(self, blocks: Array, size: int) -> tuple[Array, Array]:
        """Block b is the `size` edits from b × `size` on, all made at once."""
        values = np.tile(self._row, (len(blocks), 1))
        for row, start in zip(values, blocks * size, strict=True):
            row[self.owners[start : start + size]] = self._stand_ins[start : start + size]
        return values, np.ones(len(blocks), dtype=bool)

    def describe(self, feature: int) -> tuple[str, Any]:
        return self._columns.describe(feature, float(self._row[feature]))


def _with_cells(row: Array, columns: Array, cells: Array) -> tuple[Array, Array]:
    values = np.tile(row, (len(columns), 1))
    values[np.arange(len(columns)), columns] = cells
    return values, np.ones(len(columns), dtype=bool)


class Words:
    """A word is deleted wherever it stands in the text, in any case."""

    def __init__(self, spec: ViewSpec, decode: ViewDecoder, _: Array, text: Any) -> None:
        self._decode, self._text = decode, leading_text(text, spec.width)
        places: dict[str, list[re.Match[str]]] = {}
        for word in _WORD.finditer(self._text):
            places.setdefault(word[0].lower(), []).append(word)
        # Each new word takes a token or more, so the model never sees those that come later.
        self._words = list(places.items())[: self.most_edits(spec)]
        self.owners, self.weights = np.arange(len(self._words)), np.ones(len(self._words))

    @staticmethod
    def most_edits(spec: ViewSpec) -> int:
        return min(spec.width, MOST_EDITS)

    def edited(self, edits: Array) -> tuple[Array, Array]:
        return self._decode([self._without(self._words[edit][1]) for edit in edits])

    def describe(self, feature: int) -> tuple[str, Any]:
        word, places = self._words[feature]
        return word, places[0][0]

    def _without(self, places: list[re.Match[str]]) -> str:
        cuts = [0, *(end for place in places for end in place.span()), len(self._text)]
        kept = (self._text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True))
        return " ".join(piece.strip(" ") for piece in kept)


class Regions:
    """A cell of a grid is painted over in the image's median colour."""

    def __init__(self, spec: ViewSpec, decode: ViewDecoder, image: Array, _: Any) -> None:
        self._image = image
        self._colour = np.median(image, axis=(0, 1)).astype(image.dtype)
        rows, columns = (
            pairwise(np.linspace(0, side, _cuts(side) + 1).round().astype(int).tolist())
            for side in image.shape[:2]
        )
        boxes = ((slice(*down), slice(*across)) for down, across in product(rows, columns))
        self._boxes = [box for box in boxes if (image[box] != self._colour).any()]
        self.owners, self.weights = np.arange(len(self._boxes)), np.ones(len(self._boxes))

    @staticmethod
    def most_edits(spec: ViewSpec) -> int:
        return _cuts(spec.shape[0]) * _cuts(spec.shape[1])

    def edited(self, edits: Array) -> tuple[Array, Array]:
        images = np.repeat(self._image[None], len(edits), axis=0)
        for image, edit in zip(images, edits, strict=True):
            image[self._boxes[edit]] = self._colour
        return images, np.ones(len(edits), dtype=bool)

    def describe(self, feature: int) -> tuple[str, Any]:
        down, across = self._boxes[feature]
        name = f"rows {down.start}-{down.stop - 1}, columns {across.start}-{across.stop - 1}"
        box = {"top": down.start, "left": across.start, "bottom": down.stop, "right": across.stop}
        return name, box


def _cuts(side: int) -> int:
    return max(1, min(GRID, side // LEAST_REGION))


class Stretches:
    """A stretch of time is taken out of one channel, as if its samples had been lost."""

    def __init__(self, spec: ViewSpec, decode: ViewDecoder, samples: Array, _: Any) -> None:
        assert isinstance(spec, Recording)
        self._spec, self._samples = spec, samples
        count = min(self.most_edits(spec) // spec.channels, steps := int(lengths(samples)))
        ends = np.linspace(0, steps, count + 1).round().astype(int).tolist()
        boxes = ((channel, *own) for channel in range(spec.channels) for own in pairwise(ends))
        self._boxes = [(c, a, b) for c, a, b in boxes if not np.isnan(samples[c, a:b]).all()]
        self.owners, self.weights = np.arange(len(self._boxes)), np.ones(len(self._boxes))

    @staticmethod
    def most_edits(spec: ViewSpec) -> int:
        channels = spec.shape[0]
        return channels * min(max(STRETCHES // channels, 2), MOST_STRETCHES)

    def edited(self, edits: Array) -> tuple[Array, Array]:
        rows = np.repeat(self._samples[None], len(edits), axis=0)
        for row, edit in zip(rows, edits, strict=True):
            channel, start, stop = self._boxes[edit]
            row[channel, start:stop] = np.nan
        return rows, np.ones(len(edits), dtype=bool)

    def describe(self, feature: int) -> tuple[str, Any]:
        return self._spec.stretch(*self._boxes[feature])


FEATURES: dict[str, type[Words | Regions | Stretches]] = {
    "text": Words,
    "image": Regions,
    "signal": Stretches,
    "sound": Stretches,
}
"""For each kind of view that fills one cell."""
