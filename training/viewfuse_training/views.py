"""Several views as one object that scikit-learn can split by rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from viewfuse.data.apply.frames import check_row_order
from viewfuse.errors import DataError


class Views:
    """Wraps a dict or list of views for `cross_val_score`, `GridSearchCV` and the like.

    Those count the entries of a plain dict or list as its rows, before any estimator sees it.
    """

    def __init__(self, views: Mapping[str, Any] | Sequence[Any]) -> None:
        if not isinstance(views, Mapping):
            views = {f"view{number}": view for number, view in enumerate(views, start=1)}
        self.views = dict(views)
        lengths = {name: _length(view) for name, view in self.views.items()}
        if len(set(lengths.values())) != 1:
            raise DataError(f"expected views with equal numbers of rows, got {lengths}")
        check_row_order(views)  # A fold of them would no longer show it.
        self.shape = (next(iter(lengths.values())), len(lengths))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Views"]:
        return (self[[row]] for row in range(len(self)))

    def __getitem__(self, rows: Any) -> "Views":
        positions = np.atleast_1d(np.arange(len(self))[rows])
        return Views({name: _take(view, positions) for name, view in self.views.items()})


def _length(view: Any) -> int:
    return int(view.shape[0]) if hasattr(view, "shape") else len(view)


def _take(view: Any, positions: Any) -> Any:
    if hasattr(view, "iloc"):
        return view.iloc[positions]
    if hasattr(view, "tocsr"):
        return view.tocsr()[positions]
    return view[positions] if hasattr(view, "shape") else [view[row] for row in positions]
