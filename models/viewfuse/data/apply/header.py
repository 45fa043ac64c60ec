"""Find a model's views among a table's columns. The schema decides, and nothing is guessed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.matching import feature_name, keys_of
from viewfuse.data.messages import counted, listed, shown
from viewfuse.data.options import Reading
from viewfuse.data.table import Table
from viewfuse.errors import DataError, InputError
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.signal import SignalView
from viewfuse.schema.views.vector import VectorView

_ADVICE = "rename it, leave it out with --ignore, or name its view with --view NAME=PATTERN"


def match_table(
    table: Table, names: Sequence[str], claims: Mapping[str, Sequence[str]], reading: Reading
) -> tuple[dict[str, ViewColumns], list[str]]:
    """The views that `names` hold, and notes. `claims` has those that --view or a file names."""
    index, views = reading.index, {}
    try:
        keys = _keys(table, names, claims, reading)
        # The other views of a folder are in other files.
        alone = len(claims) == 1 and len(*claims.values()) == len(names)
        elsewhere = [
            v for v, spec in enumerate(index.views) if alone and spec is not reading.spec(*claims)
        ]
        match = index.match([keys[name] for name in names], elsewhere)
    except InputError as error:
        raise DataError(f"{table.place}: {error}", code=error.code, advice=_ADVICE) from None
    notes = [f"{table.place}: {note}" for note in match.decisions()]
    for view, spec in enumerate(index.views):
        if cells := match.cells.get(view):
            own = tuple(
                names[cells[p]] if p in cells else None for p in range(len(spec.column_names))
            )
            views[spec.name] = _plan(spec, own)
            features = spec.features or range(len(own))
            if lacking := [f for f, name in zip(features, own, strict=True) if name is None]:
                notes.append(
                    f"{table.place}: view {shown(spec.name)} lacks "
                    f"{counted(len(lacking), 'column')}, read as empty: {listed(lacking)}"
                )
        elif view in match.wholes:
            width = spec.width if spec.has_columns else None
            views[spec.name] = ViewColumns(
                spec.kind, (names[match.wholes[view]],), list_width=width
            )
    return views, notes


def _plan(spec: ViewSpec, names: tuple[str | None, ...]) -> ViewColumns:
    if isinstance(spec, SignalView):
        return ViewColumns(spec.kind, names, spec.features, columns_hold=spec.columns_hold)
    assert isinstance(spec, VectorView)
    return ViewColumns(spec.kind, names, spec.features, spec.columns, model=spec)


def _keys(
    table: Table, names: Sequence[str], claims: Mapping[str, Sequence[str]], reading: Reading
) -> dict[str, str]:
    """Each column under the name by which the model knows it, where the table has no such name."""
    owners = {name: reading.spec(view) for view, own in claims.items() for name in own}
    rest = [name for name in names if name not in owners]
    if not table.named and rest:
        return _by_position(rest, [s for s in reading.views if s not in owners.values()]) | _keys(
            table, list(owners), claims, reading
        )
    lone = reading.views[0] if len(reading.views) == 1 and not claims else None
    prefixed = {name: reading.spec(name.partition(".")[0]) for name in rest if "." in name}
    if lone and not any(prefixed.values()) and not any(map(reading.index.holds, rest)):
        prefixed = dict.fromkeys(rest, lone)
    by_view = defaultdict[str, list[str]](list)
    for name, spec in (prefixed | owners).items():
        by_view[spec.name if spec else ""].append(name)
    keys = {name: name for name in names}
    keys |= {n: f"{view}.{feature_name(view, n)}" for view, own in claims.items() for n in own}
    for spec in (spec for spec in reading.views if spec.name in by_view):
        own = by_view[spec.name]
        features = [feature_name(spec.name, name) for name in own] if table.named else None
        keys |= dict(zip(own, keys_of(spec, features, len(own), reading.index), strict=True))
    return keys


def _by_position(names: Sequence[str], views: Sequence[ViewSpec]) -> dict[str, str]:
    """With no header, the columns are the views' features in order."""
    keys = [key for spec in views for key in spec.column_names]
    if views and len(keys) != len(names):
        raise InputError(
            f"it has no header, and {counted(len(names), 'column')} for the model's {len(keys):,}: "
            "give the numbers of the others with --id, --label or --ignore",
            code="wrong_width",
        )
    return dict(zip(names, keys or names, strict=True))
