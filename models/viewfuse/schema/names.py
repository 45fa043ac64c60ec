"""Match a header, or the keys of a row, to a model's columns. Every door goes by this."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from heapq import nlargest
from typing import Literal

from viewfuse.errors import InputError
from viewfuse.schema.cells import LONGEST_CELL, too_long
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.spelling import as_in_r, loose_name
from viewfuse.schema.views.base import ViewSpec

Place = tuple[int, int | None] | Literal["id", "unused"]
"""A view's position with a feature's, or with None for the whole view; or a role."""

_LAST_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,9}$")
_SHOWN = 60
"""The characters of a caller's name that a message repeats."""
_MOST_SEARCHED, _MOST_COMPARED = 500, 8
"""difflib takes tens of microseconds for each pair, so it is shown only the likeliest."""
_MOST_UNKNOWN = 100
"""Further unknown names are left out without a search for a slip."""
_SLIP = 0.7
"""The likeness above which an unknown name is taken for a misspelling of an absent view's."""


@dataclass
class Match:
    """Positions in the header, by the position of their view."""

    cells: dict[int, dict[int, int]] = field(default_factory=dict)
    """By the feature's position. A feature that is lacking is an empty cell."""
    wholes: dict[int, int] = field(default_factory=dict)
    """Texts, images, and vectors in one cell."""
    id: int | None = None
    unknown: list[str] = field(default_factory=list)
    """The names that are left out."""
    renamed: dict[str, str] = field(default_factory=dict)
    """Names that are not the model's own, with those that they were taken for."""

    def decisions(self) -> list[str]:
        more = f", and {len(self.renamed) - 1:,} more likewise" * (len(self.renamed) > 1)
        first = list(self.renamed.items())[:1]
        return [f"matched {_quoted(name)} to the model's {own!r}{more}" for name, own in first]

    def notes(self) -> list[str]:
        notes = self.decisions()
        if self.unknown:
            more = f" and {len(self.unknown) - 6:,} more" * (len(self.unknown) > 6)
            names = ", ".join(map(_quoted, self.unknown[:6]))
            notes.append(f"left out {names}{more}, which the model does not know")
        return notes


class ColumnIndex:
    """Every name that a model's rows may use. Case and spacing count only to tell two apart."""

    def __init__(self, views: Sequence[ViewSpec], roles: ColumnRoles) -> None:
        self.views = views
        self.by_name = {spec.name: view for view, spec in enumerate(views)}
        uses = Counter(name for spec in views for name in spec.features or ())
        dotted: dict[str, Place] = {}
        bare: dict[str, Place] = {}
        for view, spec in enumerate(views):
            if spec.spans_columns:
                dotted |= {name: (view, p) for p, name in enumerate(spec.column_names)}
            for position, name in enumerate(spec.features or ()):
                if uses[name] == 1:
                    bare[name] = (view, position if spec.spans_columns else None)
        unused = (*roles.unused, *filter(None, (roles.label, roles.group, roles.steps)))
        # A table with no header gave its columns numbers, which say nothing elsewhere.
        others: dict[str, Place] = {name: "unused" for name in unused if not name.isdecimal()}
        # A row's `id` is echoed even if training had no use for a column of that name.
        others |= {"id": "id"} if "id" in others else {}
        others |= {roles.id: "id"} if roles.id and not roles.id.isdecimal() else {}
        self._main_id = roles.id if "id" in roles.unused else "id"
        usual: dict[str, Place] = {"id": "id", "label": "unused"}
        wholes: dict[str, Place] = {name: (view, None) for name, view in self.by_name.items()}
        self.places = usual | others | wholes | bare | dotted
        self.places |= {name: role for name, role in others.items() if name not in wholes | dotted}

    def match(self, names: Sequence[str], given: Collection[int] = ()) -> Match:
        """`given` are the views that came apart from these names.

        An unknown name is left out, unless it may be another name for something that is lacking.
        """
        found, numbered = Match(), defaultdict[int, list[int]](list)
        for position, name in enumerate(names):
            place = self.find(name)
            if name == "id" and self._is_needless(place, names, given):
                place = "id"
            if place is None or (place != "id" and place != "unused" and self._is_numbered(place)):
                if (owner := place[0] if place else self._owner(name)) is None:
                    found.unknown.append(name)
                else:
                    numbered[owner].append(position)
            elif place == "id":
                found.id = position if name == self._main_id or found.id is None else found.id
            elif place != "unused":
                self._put(found, place, position)
                if own := self._in_r.get(loose_name(name)):
                    found.renamed[name] = own
        for view, positions in numbered.items():
            spec = self.views[view]
            found.cells[view] = _by_number(spec, {p: names[p] for p in positions}) or {}
            if not found.cells[view]:
                found.cells[view] = dict(enumerate(positions))
                found.renamed |= zip(
                    map(names.__getitem__, positions), spec.column_names, strict=True
                )
        for view in found.cells.keys() & given:
            raise _twice(f"view '{self.views[view].name}'")
        if found.unknown:
            self._refuse_slips(found, given)
        return found

    def find(self, name: str) -> Place | None:
        if place := self._known(name):
            return place
        for view, spec in enumerate(self.views):
            # The columns of a folder's tables are stored without the names of their views.
            if name.startswith(f"{spec.name}."):
                place = self._known(name[len(spec.name) + 1 :])
                if isinstance(place, str):
                    return "unused"
                if place == (view, None) and not spec.spans_columns:
                    return place
        return None

    def holds(self, name: str) -> bool:
        """Whether the name is that of a view, or of a feature."""
        return isinstance(self.find(name), tuple)

    def unknown(self, name: str, among: Iterable[str] | None = None) -> InputError:
        nearest = _nearest(name[:_SHOWN], tuple(among or self.places), 0)
        return InputError(
            f"unknown view {_quoted(name)}: expected any of {', '.join(self.by_name)}, or a "
            f"column of the training table; the nearest known name is {nearest!r}",
            code="unknown_view",
        )

    def unknown_feature(self, view: int, name: str) -> InputError:
        nearest = _nearest(name[:_SHOWN], self.views[view].features or (), 0)
        problem = f"unknown feature {_quoted(name)}: the nearest known one is {nearest!r}"
        return InputError(problem, code="unknown_feature").at(view=self.views[view].name)

    @cached_property
    def _loose(self) -> dict[str, Place | None]:
        loose: dict[str, Place | None] = {}
        for name, place in self.places.items():
            key = loose_name(name)
            loose[key] = place if loose.get(key, place) == place else None
        return loose

    @cached_property
    def _in_r(self) -> dict[str, str]:
        """The names that R would change, by their changed form, unless it makes two alike."""
        changed = {n: loose_name(as_in_r(n)) for n in self.places if as_in_r(n) != n}
        uses = Counter(changed.values())
        return {key: n for n, key in changed.items() if uses[key] == 1 and key not in self._loose}

    def _known(self, name: str) -> Place | None:
        if place := self.places.get(name):
            return place
        if len(name) > LONGEST_CELL:
            raise too_long("a name", len(name))
        key = loose_name(name)
        return self._loose.get(key) or self.places.get(self._in_r.get(key, ""))

    def _is_numbered(self, place: tuple[int, int | None]) -> bool:
        return place[1] is not None and not self.views[place[0]].features

    def _owner(self, name: str) -> int | None:
        """The view of bare arrays that a name such as song.f12 is a column of."""
        nameless = (
            v for v, spec in enumerate(self.views) if spec.has_columns and not spec.features
        )
        prefixes = {f"{self.views[view].name.casefold()}.": view for view in nameless}
        return next((v for p, v in prefixes.items() if name.casefold().startswith(p)), None)

    def _put(self, found: Match, place: tuple[int, int | None], position: int) -> None:
        view, feature = place
        if feature is None and found.wholes.setdefault(view, position) != position:
            raise _twice(f"view '{self.views[view].name}'")
        if (
            feature is not None
            and found.cells.setdefault(view, {}).setdefault(feature, position) != position
        ):
            raise _twice(f"column '{self.views[view].column_names[feature]}'")

    def _is_needless(
        self, place: Place | None, names: Sequence[str], given: Collection[int]
    ) -> bool:
        """Whether a bare feature name is not needed, since its view is given in another way."""
        if not isinstance(place, tuple) or place[1] is None:
            return False
        spec = self.views[place[0]]
        return spec.name != "id" and (place[0] in given or f"{spec.name}.id" in names)

    def _refuse_slips(self, found: Match, given: Collection[int]) -> None:
        came = {*found.wholes, *given}
        lacking = tuple(
            name
            for name, place in self.places.items()
            if isinstance(place, tuple) and place[0] not in came
            if (place[1] not in found.cells[place[0]] if place[0] in found.cells else True)
            if place[1] is not None or place[0] not in found.cells
        )
        partial = any(
            len(cells) < len(self.views[view].features or ()) for view, cells in found.cells.items()
        )
        absent = len(came | found.cells.keys()) < len(self.views)
        for name in found.unknown[:_MOST_UNKNOWN] if lacking else ():
            owners = [spec.name for spec in self.views if self._known(f"{spec.name}.{name}")]
            if len(owners) > 1:
                raise InputError(
                    f"column {_quoted(name)}: the views {', '.join(owners)} each have a feature of "
                    f"that name, so expected one such as '{owners[0]}.{name[:_SHOWN]}'",
                    code="unknown_view",
                )
            prefix, dot, rest = name.partition(".")
            stranger = absent and dot and rest[:1].strip() and prefix not in self.by_name
            if partial:
                nearest = _nearest(name[:_SHOWN], lacking, 0)
                problem = f"unknown column {_quoted(name)}: the nearest known name is {nearest!r}"
                raise InputError(problem, code="unknown_view")
            if stranger or not (came or found.cells) or _nearest(name[:_SHOWN], lacking, _SLIP):
                raise self.unknown(name, lacking)


def _by_number(spec: ViewSpec, names: dict[int, str]) -> dict[int, int] | None:
    """Features with no names go by the numbers that end their columns' names. None: by position."""
    ends = {p: _LAST_NUMBER.search(name) for p, name in names.items()}
    by_number = {int(end[0]): position for position, end in ends.items() if end}
    if len(by_number) == len(names):
        low, high = min(by_number), max(by_number)
        if (low == 0 and high < spec.width) or (low > 0 and high == spec.width):
            return {number - (low > 0): position for number, position in by_number.items()}
    if len(names) == spec.width:
        return None
    raise InputError(
        f"its features have no names, so expected {spec.width} columns, or some that are numbered "
        f"0 to {spec.width - 1} or 1 to {spec.width}, got {len(names)} others",
        code="wrong_width",
    ).at(view=spec.name)


def _twice(what: str) -> InputError:
    return InputError(f"{what} is given twice, under different names", code="duplicate_view")


def _quoted(name: str) -> str:
    return repr(name[:_SHOWN])


def _nearest(name: str, known: tuple[str, ...], likeness: float) -> str | None:
    pairs = {name[start : start + 2] for start in range(len(name))}
    # A slip seldom spoils both ends of a name, and that narrows thousands of columns to a few.
    ends = [k for k in known if k[-2:] == name[-2:] or k.startswith(name[:-2])]
    alike = (ends if ends and len(known) > _MOST_SEARCHED else known)[:_MOST_SEARCHED]

    def shared(other: str) -> float:
        return sum(pair in other for pair in pairs) - abs(len(other) - len(name)) / 2

    close = get_close_matches(name, nlargest(_MOST_COMPARED, alike, shared), 1, likeness)
    return next(iter(close), None)
