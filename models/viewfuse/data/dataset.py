"""Rows as a reader found them, before they are matched to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from viewfuse.artifact.manifest import ColumnRoles, ViewKind
from viewfuse.batch import Array
from viewfuse.errors import DataError
from viewfuse.schema.spelling import match_spellings


@dataclass(frozen=True)
class ViewData:
    """One view's rows.

    - vector: rows × features numbers. NaN is an empty cell, and a row of NaN a missing view.
      A text column holds positions in its entry of `categories`.
    - image: rows × height × width (× channels) numbers, or one object per row: a `Path`, bytes,
      an array, or None where missing.
    - text: one str per row, or None where missing.
    """

    values: Array
    kind: ViewKind = "vector"
    features: tuple[str, ...] | None = None
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    """With `missing`, how the cells were read, which a model remembers."""

    def feature(self, position: int) -> str:
        return self.features[position] if self.features else str(position + 1)

    def take(self, rows: slice | Array) -> "ViewData":
        return replace(self, values=self.values[rows])

    @classmethod
    def join(cls, pieces: Sequence["ViewData"]) -> "ViewData":
        """Pieces with the same columns as one, with their categories merged."""
        if len({(piece.features, tuple(piece.categories)) for piece in pieces}) > 1:
            raise DataError(
                "parts of the data differ in the names, order or types of their columns"
            )
        columns = sorted({column for piece in pieces for column in piece.categories})
        merged = {
            column: tuple(sorted({c for piece in pieces for c in piece.categories.get(column, ())}))
            for column in columns
        }
        values = np.concatenate([piece.recode(merged) for piece in pieces])
        return replace(pieces[0], values=values, categories=merged)

    def recode(self, categories: dict[int, tuple[str, ...]]) -> Array:
        """The values, with codes that point into `categories`; NaN for a category it lacks."""
        if all(categories.get(column) == own for column, own in self.categories.items()):
            return self.values
        values = self.values.astype(np.float64)
        for column, own in self.categories.items():
            found = match_spellings(own, categories.get(column, ()))
            table = np.array([np.nan if code < 0 else code for code in found] + [np.nan])
            values[:, column] = table[np.nan_to_num(values[:, column], nan=-1).astype(int)]
        return values


@dataclass(frozen=True)
class Dataset:
    """Views of equal length, with labels (int64 or str) and ids where the data has them."""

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

    def take(self, rows: slice | Array) -> "Dataset":
        return Dataset(
            {name: view.take(rows) for name, view in self.views.items()},
            None if self.labels is None else self.labels[rows],
            None if self.ids is None else self.ids[rows],
            self.notes,
            None if self.groups is None else self.groups[rows],
            self.columns,
            None if self.sampled is None else self.sampled[rows],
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
        labels = [piece.labels for piece in pieces if piece.labels is not None]
        ids = [piece.ids for piece in pieces if piece.ids is not None]
        groups = [piece.groups for piece in pieces if piece.groups is not None]
        sampled = [np.ones(len(p), bool) if p.sampled is None else p.sampled for p in pieces]
        return cls(
            {name: ViewData.join([p.views[name] for p in pieces]) for name in pieces[0].views},
            np.concatenate(labels) if labels else None,
            np.concatenate(ids) if len(ids) == len(pieces) else None,
            tuple(dict.fromkeys(note for piece in pieces for note in piece.notes)),
            np.concatenate(groups) if len(groups) == len(pieces) else None,
            pieces[0].columns,
            np.concatenate(sampled) if any(p.sampled is not None for p in pieces) else None,
        )
