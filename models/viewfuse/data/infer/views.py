"""Sort a wide table's feature columns into views."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from viewfuse.data.apply.layout import ViewColumns
from viewfuse.data.infer.kinds import (
    gathers_steps,
    infer_kind,
    infer_kinds,
    is_named_as_text,
    plan_views,
)
from viewfuse.data.messages import listed, shown
from viewfuse.data.options import Reading, matches
from viewfuse.data.table import Table, is_number, is_text
from viewfuse.errors import DataError
from viewfuse.schema.numerals import looks_numeric
from viewfuse.schema.spelling import fold

Claims = dict[str, list[str]]

_LONE_SHARE = 0.9  # Below 1, since a few genes in a long list share a stem.
_MOST_LONE_VIEWS = 10  # A few instruments may give one number each, but hardly more than these.


def claims_by_pattern(table: Table, names: Sequence[str], reading: Reading) -> Claims:
    """The columns of each view that --view names."""
    claims, owners = {}, dict[str, str]()
    for view, patterns in reading.options.view_patterns.items():
        claims[view] = [name for name in names if matches(name, patterns)]
        if not claims[view]:
            raise DataError(
                f"{table.place}: no column fits --view {view}={shown(','.join(patterns))}: "
                f"the columns are {listed(names)}"
            )
        for name in claims[view]:
            if owners.setdefault(name, view) != view:
                raise DataError(
                    f"{table.place}, column {shown(name)}: it fits the patterns of both "
                    f"{shown(owners[name])} and {shown(view)}: narrow one --view"
                )
    return claims


def claims_by_prefix(names: Sequence[str]) -> Claims:
    """The columns that are named view.feature."""
    claims, spellings = defaultdict(list), dict[str, str]()
    for name in names:
        view, _, feature = (piece.strip() for piece in name.partition("."))
        sentence = " " in view and name.startswith(f"{view}. ")
        if view and feature and not (sentence or looks_numeric(name)):
            claims[spellings.setdefault(fold(view), view)].append(name)
    return dict(claims)


def dots_mean_views(table: Table, claims: Claims, rest: list[str], reading: Reading) -> bool:
    """Not in Heart.Rate beside Age, or in GENE1.2, where each view would be one column.

    If most columns would be in no view, training asks.
    """
    alone = [columns[0] for columns in claims.values() if len(columns) == 1]
    outnumbered = len(rest) > sum(map(len, claims.values()))
    if len(alone) >= _LONE_SHARE * len(claims):
        versions = all(name.partition(".")[2].isdecimal() for name in alone)
        numbers = any(_holds_numbers(table, name) for name in rest)
        return not (versions or numbers or outnumbered or len(alone) > _MOST_LONE_VIEWS)
    if outnumbered:
        reading.problems.ask(
            f"{table.place}: most columns are not named view.feature, such as {listed(rest, 3)}",
            "choose the views with --view NAME=PATTERN, or take all as one with --view all='*'",
        )
    return True


def infer_views(
    table: Table, claims: Claims, rest: list[str], reading: Reading
) -> dict[str, ViewColumns]:
    """The views that are claimed, and those that the other columns make."""
    views: dict[str, ViewColumns] = {}
    for view, columns in claims.items():
        views |= plan_views(view, infer_kinds(table, columns, reading), table, reading.options)
    kinds = {} if claims else infer_kinds(table, rest, reading)
    for name in rest if claims and not reading.options.view else ():
        # Beside named views, a column of remarks must not become one unasked.
        meant = is_named_as_text(name) or matches(name, reading.options.text)
        with suppress(DataError):
            kind = infer_kind(table, name, reading.options)
            whole = isinstance(kind, str) and (meant or kind != "text")
            kinds |= {name: kind} if whole or matches(name, reading.options.date) else {}
    options = reading.options
    views |= plan_views(
        "view1", {n: k for n, k in kinds.items() if not isinstance(k, str)}, table, options
    )
    channels = {n: k for n, k in kinds.items() if k == "signal" and gathers_steps(options)}
    views |= plan_views("signal", channels, table, options)
    for name, kind in kinds.items():
        if isinstance(kind, str) and name not in views and name not in channels:
            views |= plan_views(name, {name: kind}, table, options)
    return views


def _holds_numbers(table: Table, name: str) -> bool:
    cells = table.head(name).to_pylist() if is_text(table[name]) else []
    return is_number(table[name]) or 2 * sum(map(looks_numeric, cells)) > len(cells)
