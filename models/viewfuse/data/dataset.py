"""Rows as a reader found them, before they are matched to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import DataError
from viewfuse.schema.columns.base import Column, Notation
from viewfuse.schema.columns.category import Category
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.views.vector import HasColumns


@dataclass(frozen=True)
class ViewData(HasColumns):
    """One view's rows.

    - vector: rows × features numbers. NaN is an empty cell, and a row of NaN a missing view.
      `columns` says what they stand for, where they are not plain numbers.
    - image: rows × height × width (× channels) numbers, or one object per row: a `Path`, bytes,
      an array, or None where missing.
    - text: one str per row, or None where missing.
    - signal: one array of channels × steps per row, or None.
    - sound: one `Path` or bytes per row, or None.
    """

    values: Array
    kind: str = "vector"
    features: tuple[str, ...] | None = None
    columns: dict[int, Column] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    """With `missing`, how the cells were read, which a model remembers."""
    columns_hold: Literal["channels", "steps"] | None = None
    """What each of a signal's `features` is."""

    def feature(self, position: int) -> str:
        return self.features[position] if self.features else str(position + 1)

    def take(self, rows: slice | Array) -> "ViewData":
        return replace(self, values=self.values[rows])

    @classmethod
    def join(cls, pieces: Sequence["ViewData"]) -> "ViewData":
        """Pieces with the same columns as one, with their categories merged."""
        merged = dict(pieces[0].columns)
        for position in pieces[0].categories:
            values = {value for piece in pieces for value in piece.categories.get(position, ())}
            merged[position] = Category(values=tuple(sorted(values)))
        arrays = []
        for piece in pieces:
            others = {p: own for p, own in piece.columns.items() if own != merged.get(p)}
            alike = (piece.features, piece.categories.keys()) == (
                pieces[0].features,
                pieces[0].categories.keys(),
            )
            if (
                not alike
                or others.keys() - piece.categories.keys()
                or len(merged) > len(piece.columns)
            ):
                raise DataError(
                    "parts of the data differ in the names, order or kinds of their columns"
                )
            arrays.append(piece.values.astype(np.float64) if others else piece.values)
            for position in others:
                arrays[-1][:, position] = piece.recode(position, merged[position], Notation())
        return replace(pieces[0], values=np.concatenate(arrays), columns=merged)

    def recode(self, position: int, column: Column, notation: Notation) -> Array:
        """One column's cells, as another `column` numbers them."""
        distinct, codes = np.unique(self.values[:, position].astype(float), return_inverse=True)
        cells = map(self.column(position).show, distinct.tolist())
        return np.array([column.read(cell, notation) for cell in cells], dtype=float)[codes]


@dataclass(frozen=True)
class Dataset:
    """Views of equal length, with labels (bool, int64 or str) and ids where the data has them."""

    views: dict[str, ViewData]
    labels: Array | None = None
    ids: Array | None = None
    notes: tuple[str, ...] = ()
    """What the reader decided or repaired, for the user to see."""
    groups: Array | None = None
    """One str or int per row. Rows that share one, such as a subject's, are not independent."""
    columns: ColumnRoles = field(default_factory=ColumnRoles)
    sampled: Array | None = None
    """False for a row that was picked for what it holds, such as a flag, and so says nothing about
    ordinary rows. None if no row was."""
    times: Array | None = None
    """A number for each row that rises with time, if --time names a column."""
    weights: Array | None = None
    """How many rows of traffic each stands for, where a store kept some more often than others."""

    def __post_init__(self) -> None:
        if not self.views:
            raise DataError("the data has no views", code="no_views")
        lengths = {f"view '{name}'": len(view.values) for name, view in self.views.items()}
        if self.labels is not None:
            lengths["the labels"] = len(self.labels)
        if self.ids is not None:
            lengths["the ids"] = len(self.ids)
        if self.groups is not None:
            lengths["the groups"] = len(self.groups)
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{length:,} in {name}" for name, length in lengths.items())
            raise DataError(f"the numbers of rows differ: {counts}", code="unequal_rows")

    def __len__(self) -> int:
        return len(next(iter(self.views.values())).values)

    @property
    def traffic(self) -> Array:
        """`weights`, or without them 1 for each row that is a random draw, and 0 for any other."""
        if self.weights is not None:
            return self.weights
        return np.ones(len(self)) if self.sampled is None else self.sampled.astype(float)

    def take(self, rows: slice | Array) -> "Dataset":
        return Dataset(
            {name: view.take(rows) for name, view in self.views.items()},
            None if self.labels is None else self.labels[rows],
            None if self.ids is None else self.ids[rows],
            self.notes,
            None if self.groups is None else self.groups[rows],
            self.columns,
            None if self.sampled is None else self.sampled[rows],
            None if self.times is None else self.times[rows],
            None if self.weights is None else self.weights[rows],
        )

    @classmethod
    def join(cls, pieces: Sequence["Dataset"]) -> "Dataset":
        """Pieces of one source as one dataset."""
        if len(pieces) == 1:
            return pieces[0]
        shapes = [{n: v.values.shape[1:] for n, v in piece.views.items()} for piece in pieces]
        other = next((shape for shape in shapes if shape != shapes[0]), None)
        if other is not None:
            raise DataError(f"parts of the data differ in their views: {shapes[0]} against {other}")

        def joined(name: str) -> Array | None:
            arrays = [getattr(piece, name) for piece in pieces]
            return None if any(own is None for own in arrays) else np.concatenate(arrays)

        sampled = [np.ones(len(p), bool) if p.sampled is None else p.sampled for p in pieces]
        return cls(
            {name: ViewData.join([p.views[name] for p in pieces]) for name in pieces[0].views},
            joined("labels"),
            joined("ids"),
            tuple(dict.fromkeys(note for piece in pieces for note in piece.notes)),
            joined("groups"),
            pieces[0].columns,
            np.concatenate(sampled) if any(p.sampled is not None for p in pieces) else None,
            joined("times"),
            np.concatenate([p.traffic for p in pieces])
            if any(p.weights is not None for p in pieces)
            else None,
        )
