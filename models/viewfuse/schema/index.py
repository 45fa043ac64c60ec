"""Find what each key of a named row stands for."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from heapq import nlargest
from typing import Any, Literal

from viewfuse.artifact.manifest import ColumnRoles, ViewSpec
from viewfuse.errors import InputError
from viewfuse.schema.cells import CONTAINERS, column_name, is_missing
from viewfuse.schema.spelling import loose_name

Place = tuple[int, int | None] | Literal["id", "unused"]
"""A view's position with a feature's, or with None for the whole view; or a role."""

_LAST_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,9}$")
_SHOWN = 60
"""The characters of a caller's key that an error repeats."""
_MOST_SEARCHED = 500
_MOST_COMPARED = 8
"""The names that difflib is shown, since it takes tens of microseconds for each."""


@dataclass(slots=True)
class SortedRow:
    """One instance's values, by the position of their view."""

    id: Any = None
    wholes: dict[int, Any] = field(default_factory=dict)
    """Lists, texts and images."""
    cells: dict[int, dict[int, Any]] = field(default_factory=dict)
    """By the feature's position."""
    named: bool = False
    """Whether it names any column, and so is read as a table's row."""


class ColumnIndex:
    """Every name that a model's rows may use. Case and spacing count only to tell two apart."""

    def __init__(self, views: Sequence[ViewSpec], roles: ColumnRoles) -> None:
        self._views = views
        self._whole = {spec.name: view for view, spec in enumerate(views)}
        uses = Counter(name for spec in views for name in spec.features or ())
        dotted: dict[str, Place] = {}
        bare: dict[str, Place] = {}
        for view, spec in enumerate(views):
            vector = spec.kind == "vector"
            if vector:
                dotted |= {column_name(spec, p): (view, p) for p in range(spec.width)}
            for position, name in enumerate(spec.features or ()):
                if uses[name] == 1:
                    bare[name] = (view, position if vector else None)
        others: dict[str, Place] = dict.fromkeys(roles.unused, "unused")
        others |= dict.fromkeys(filter(None, (roles.label, roles.group)), "unused")
        # A row's `id` is echoed even if training had no use for a column of that name.
        others |= {"id": "id"} if "id" in others else {}
        others |= {roles.id: "id"} if roles.id else {}
        self._main_id = roles.id if "id" in roles.unused else "id"
        # An artifact of format 1 knows no roles, and a file's reader takes these two by name.
        usual: dict[str, Place] = {"id": "id", "label": "unused"}
        wholes: dict[str, Place] = {name: (view, None) for name, view in self._whole.items()}
        self.places = usual | others | wholes | bare | dotted
        self.places |= {name: role for name, role in others.items() if name not in wholes | dotted}
        self._names = tuple(self.places)
        self._loose: dict[str, Place | None] = {}
        for name, place in self.places.items():
            key = loose_name(name)
            self._loose[key] = place if self._loose.get(key, place) == place else None

    def find(self, key: Any) -> Place | None:
        name = ".".join(map(str, key)) if isinstance(key, tuple) else str(key)
        if place := self._known(name):
            return place
        for view, spec in enumerate(self._views):
            if not name.startswith(f"{spec.name}."):
                continue
            # A model of bare arrays knows only positions, which a name such as song.f12 gives.
            if spec.kind == "vector" and not spec.features and (n := _LAST_NUMBER.search(name)):
                return view, int(n[0])
            # The columns of a folder's tables are stored without the names of their views.
            place = self._known(name[len(spec.name) + 1 :])
            if isinstance(place, str):
                return "unused"
            if place == (view, None) and spec.kind != "vector":
                return place
        return None

    def _known(self, name: str) -> Place | None:
        return self.places.get(name) or self._loose.get(loose_name(name))

    def sort(self, instance: Mapping[Any, Any]) -> SortedRow:
        row = SortedRow()
        for key, value in instance.items():
            place = self.places.get(key) or self.find(key)
            if key in self._whole and isinstance(value, CONTAINERS):
                place = self._whole[key], None  # A view may share its name with a feature.
            elif key == "id" and self._is_given_twice(place, instance):
                place = "id"
            if place is None:
                raise self._unknown(str(key))
            if place == "id":
                row.id = value if key == self._main_id or row.id is None else row.id
            elif place == "unused":
                row.named = True
            else:
                self._put(row, place[0], place[1], value)
        for view, cells in row.cells.items():
            if view in row.wholes:
                raise _twice(f"view '{self._views[view].name}'")
            if not self._views[view].features:
                row.cells[view] = _from_zero(self._views[view], cells)
        return row

    def _put(self, row: SortedRow, view: int, position: int | None, value: Any) -> None:
        spec = self._views[view]
        if position is not None:
            row.named = True
            cells = row.cells.setdefault(view, {})
            if position in cells:
                raise _twice(f"column '{column_name(spec, position)}'")
            cells[position] = value
        elif spec.kind == "vector" and isinstance(value, Mapping):
            for name, cell in value.items():
                place = self.find(f"{spec.name}.{name}")
                if place is None:
                    known = spec.features or ("0", str(spec.width - 1))
                    raise InputError(
                        f"view '{spec.name}': unknown feature {str(name)[:_SHOWN]!r}: the nearest "
                        f"known one is {_nearest(str(name)[:_SHOWN], known)!r}",
                        code="unknown_feature",
                    )
                row.named = True
                if isinstance(place, tuple):  # It may be a column of text, which is its own view.
                    self._put(row, place[0], place[1], cell)
        elif not is_missing(value):
            if view in row.wholes:
                raise _twice(f"view '{spec.name}'")
            row.wholes[view] = value

    def _is_given_twice(self, place: Place | None, instance: Mapping[Any, Any]) -> bool:
        """Whether a bare feature name is not needed, since its view is given in another way."""
        if not isinstance(place, tuple) or place[1] is None:
            return False
        spec = self._views[place[0]]
        return spec.name != "id" and (
            isinstance(instance.get(spec.name), CONTAINERS)
            or column_name(spec, place[1]) in instance
        )

    def _unknown(self, name: str) -> InputError:
        owners = [spec.name for spec in self._views if self._known(f"{spec.name}.{name}")]
        if len(owners) > 1:
            return InputError(
                f"column {name[:_SHOWN]!r}: the views {', '.join(owners)} each have a feature of "
                f"that name, so expected one such as '{owners[0]}.{name[:_SHOWN]}'",
                code="unknown_view",
            )
        nearest = _nearest(name[:_SHOWN], self._names)
        return InputError(
            f"unknown view {name[:_SHOWN]!r}: expected any of {', '.join(self._whole)}, or a "
            f"column of the training table; the nearest known name is {nearest!r}",
            code="unknown_view",
        )


def _from_zero(spec: ViewSpec, cells: dict[int, Any]) -> dict[int, Any]:
    """Features with no names may be numbered from 0 or from 1, if the numbers show which."""
    low, high = min(cells), max(cells)
    if low == 0 and high < spec.width:
        return cells
    if low > 0 and high == spec.width:
        return {number - 1: cell for number, cell in cells.items()}
    raise InputError(
        f"view '{spec.name}': its features have no names, so expected the numbers 0 to "
        f"{spec.width - 1} or 1 to {spec.width}, got {low} to {high}",
        code="wrong_width",
    )


def _twice(what: str) -> InputError:
    return InputError(f"{what} is given twice, under different keys", code="duplicate_view")


@lru_cache(maxsize=64)
def _nearest(name: str, known: tuple[str, ...]) -> str:
    pairs = {name[start : start + 2] for start in range(len(name))}
    # A slip seldom spoils both ends of a name, and that narrows thousands of columns to a few.
    ends = [k for k in known if k[-2:] == name[-2:] or k.startswith(name[:-2])]
    alike = (ends if ends and len(known) > _MOST_SEARCHED else known)[:_MOST_SEARCHED]

    def likeness(other: str) -> float:
        return sum(pair in other for pair in pairs) - abs(len(other) - len(name)) / 2

    return get_close_matches(name, nlargest(_MOST_COMPARED, alike, likeness), 1, 0)[0]
