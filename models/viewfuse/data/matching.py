"""Match the names that a file gives to those that a model knows."""

from collections.abc import Mapping, Sequence

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.data.messages import counted, listed, shown
from viewfuse.data.names import bare
from viewfuse.data.options import ReadOptions, matches
from viewfuse.errors import DataError
from viewfuse.schema.spelling import fold, loose_name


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


def column_order(spec: ViewSpec, features: Sequence[str] | None, width: int) -> list[int]:
    """The position of each of the model's features among `width` columns.

    Columns go by position where either side has no names, or only numbers them.
    """
    if features is not None and spec.features is not None:
        found = match_names(spec.features, features)
        absent = [name for name, p in zip(spec.features, found, strict=True) if p is None]
        if not absent:
            return [position for position in found if position is not None]
        if len(absent) < spec.width or not (is_numbering(features) or is_numbering(spec.features)):
            unknown = [name for position, name in enumerate(features) if position not in found]
            raise DataError(
                f"view {shown(spec.name)} lacks {counted(len(absent), 'column')} of the model's "
                f"{spec.width:,}: {listed(absent)}"
                + (f"; it has {listed(unknown)}, which the model has not" if unknown else ""),
                code="wrong_width",
            )
    if width != spec.width:
        raise DataError(
            f"view {shown(spec.name)}: expected {spec.width} features, got {width}",
            code="wrong_width",
        )
    return list(range(width))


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
