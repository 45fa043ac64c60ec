"""Match the names that a file gives to those that a model knows."""

from collections.abc import Mapping, Sequence

from viewfuse.data.messages import listed, shown
from viewfuse.data.names import bare
from viewfuse.data.options import ReadOptions, matches
from viewfuse.errors import DataError, InputError
from viewfuse.schema.names import ColumnIndex
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.spelling import fold, loose_name
from viewfuse.schema.views.base import ViewSpec


def match_names(wanted: Sequence[str], given: Sequence[str]) -> list[int | None]:
    """Each wanted name's position in `given`: as it is, else in other case, else other spacing."""
    found: list[int | None] = [None] * len(wanted)
    for form in (str, fold, loose_name):
        taken = set(found)
        if None not in taken:
            break
        free: dict[str, int | None] = {}
        for position, name in enumerate(given):
            if position not in taken:
                free[form(name)] = None if form(name) in free else position
        found = [
            free.pop(form(name), None) if position is None else position
            for name, position in zip(wanted, found, strict=True)
        ]
    return found


def feature_name(view: str, column: str) -> str:
    """A column's name without its view's: the same in a wide table as in a table of one view."""
    prefix, rest = column[: len(view) + 1], column[len(view) + 1 :].strip()
    return rest if rest and prefix.casefold() == f"{view.casefold()}." else column


def keys_of(
    spec: ViewSpec, features: Sequence[str] | None, width: int, index: ColumnIndex
) -> list[str]:
    """The model's names for `width` columns of one view.

    They go by position where either side has no names, or only numbers them.
    """
    keys = [f"{spec.name}.{feature}" for feature in features or ()]
    if width == 1 and not (spec.features and spec.spans_columns) and spec.width > 1:
        return [spec.name]
    if width == 1 and not spec.has_columns and not any(map(index.holds, keys)):
        return [spec.name]
    numbered = features is None or is_numbering(features) or is_numbering(spec.features or ())
    if features is not None and (any(map(index.holds, keys)) or not numbered or not spec.features):
        return keys
    if width != len(spec.column_names):
        expected = f"expected {len(spec.column_names)} features, got {width}"
        raise InputError(expected, code="wrong_width").at(view=spec.name)
    return spec.column_names


def feature_order(spec: ViewSpec, features: Sequence[str] | None, width: int) -> list[int]:
    """The position of each of a vector's features among `width` columns, or -1."""
    if width == spec.width and (not features or not spec.features or features == spec.features):
        return list(range(width))
    index = ColumnIndex([spec], ColumnRoles())
    own = features and [feature_name(spec.name, name) for name in features]
    found = index.match(keys_of(spec, own, width, index)).cells.get(0)
    if not found:
        raise InputError(f"expected {spec.width} features, got {width}", code="wrong_width").at(
            view=spec.name
        )
    return [found.get(position, -1) for position in range(spec.width)]


def match_views(names: Sequence[str], specs: Sequence[ViewSpec]) -> dict[str, str]:
    """The model's name for each of the data's views that it knows."""
    found = match_names([spec.name for spec in specs], names)
    return {names[p]: spec.name for spec, p in zip(specs, found, strict=True) if p is not None}


def refuse_unknown_views(
    names: Sequence[str], known: Mapping[str, str], specs: Sequence[ViewSpec], place: str
) -> None:
    unknown = [name for name in names if name not in known]
    if unknown:
        raise DataError(
            f"{place} has the unknown view {listed(unknown)}: expected any of "
            f"{listed((spec.name for spec in specs), 20)}; rename it, or leave it out "
            "with --ignore",
            code="unknown_view",
        )


def select_views(names: Sequence[str], options: ReadOptions, place: object) -> dict[str, str]:
    """Tables or arrays by the names of their views: all, or those that --view picks and renames."""
    chosen = {}
    for view, patterns in options.view_patterns.items():
        found = [name for name in names if matches(name, patterns)]
        if len(found) != 1:
            raise DataError(
                f"{place}: --view {view}={shown(','.join(patterns))} must fit one of "
                f"{listed(names, 20)}, and fits {len(found)}"
            )
        chosen[view] = found[0]
    return chosen or {name: name for name in names}


def is_numbering(names: Sequence[str]) -> bool:
    """Whether the names are 0, 1, 2 as pandas gives them, or V1, V2, V3 as R does."""
    return any(
        all(bare(name) == f"{prefix}{first + index}" for index, name in enumerate(names))
        for prefix, first in (("", 0), ("", 1), ("v", 1), ("x", 1), ("var", 1), ("column", 1))
    )
