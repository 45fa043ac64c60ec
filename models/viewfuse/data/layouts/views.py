"""Sort a wide table's feature columns into views."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from viewfuse.data.columns import kinds
from viewfuse.data.columns.kinds import ViewColumns
from viewfuse.data.matching import match_names, match_views, refuse_unknown_views
from viewfuse.data.messages import counted, listed, shown
from viewfuse.data.options import Reading, matches
from viewfuse.data.table import Table, is_number, is_text
from viewfuse.errors import DataError
from viewfuse.schema.numerals import looks_numeric
from viewfuse.schema.spelling import fold

Claims = dict[str, list[str]]

_LONE_SHARE = 0.9  # Below 1, since a few genes in a long list share a stem.
_MOST_LONE_VIEWS = 10  # A few instruments may give one number each, but hardly more than these.


def claimed_columns(table: Table, names: Sequence[str], reading: Reading) -> Claims:
    """The views that --view, the model or names such as view.feature call for."""
    by_pattern = _by_pattern(table, names, reading)
    if not reading.views:
        return by_pattern or _by_prefix(names)
    known = match_views(list(by_pattern), reading.views)
    refuse_unknown_views(list(by_pattern), known, reading.views, "--view")
    claims = {known[view]: columns for view, columns in by_pattern.items()}
    taken = {name for columns in claims.values() for name in columns}
    return claims | _by_model(table, [n for n in names if n not in taken], reading, set(claims))


def dots_mean_views(table: Table, claims: Claims, rest: list[str], reading: Reading) -> bool:
    """Not in Heart.Rate beside Age, or in GENE1.2, where each view would be one column."""
    alone = [columns[0] for columns in claims.values() if len(columns) == 1]
    if (
        reading.views
        or reading.options.view
        or not claims
        or len(alone) < _LONE_SHARE * len(claims)
    ):
        return True
    versions = all(name.partition(".")[2].isdecimal() for name in alone)
    numbers = any(_holds_numbers(table, name) for name in rest)
    return not (versions or numbers or len(alone) > _MOST_LONE_VIEWS)


def _holds_numbers(table: Table, name: str) -> bool:
    cells = table.head(name).to_pylist() if is_text(table[name]) else []
    return is_number(table[name]) or 2 * sum(map(looks_numeric, cells)) > len(cells)


def plan_claimed(
    table: Table, claims: Claims, rest: list[str], reading: Reading
) -> tuple[dict[str, ViewColumns], list[str]]:
    """The views, given those that are claimed and the other columns; and the columns left out."""
    if reading.views:
        return _plan_known(table, claims, rest, reading)
    views: dict[str, ViewColumns] = {}
    for view, columns in claims.items():
        views |= kinds.plan_views(view, columns, table, reading)
    if reading.options.view:
        return views, rest
    plain = []
    for name in rest:
        try:
            kind = kinds.column_kind(table, name, reading.options)
        except DataError:
            if not claims:
                raise
            kind = "category"
        # Beside named views, a column of remarks must not become one unasked.
        meant = kinds.is_named_as_text(name) or matches(name, reading.options.text)
        asked = kind != "text" or not claims or meant
        if kind in ("text", "image", "list") and asked and name not in views:
            views[name] = kinds.plan_lone_column(table, name, kind)
        else:
            plain.append(name)
    if not claims:
        return (kinds.plan_views("view1", plain, table, reading) if plain else {}) | views, []
    if sum(is_number(table[name]) for name in plain) > sum(map(len, claims.values())):
        raise DataError(
            f"{table.place}: most columns are not named view.feature, such as {listed(plain, 3)}: "
            "choose the views with --view NAME=PATTERN, or take all as one with --view all='*'",
            code="ambiguous",
        )
    return views, plain


def _by_pattern(table: Table, names: Sequence[str], reading: Reading) -> Claims:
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


def _by_prefix(names: Sequence[str]) -> Claims:
    claims, spellings = defaultdict(list), dict[str, str]()
    for name in names:
        view, _, feature = (piece.strip() for piece in name.partition("."))
        if view and feature and not looks_numeric(name):
            claims[spellings.setdefault(fold(view), view)].append(name)
    return dict(claims)


def _by_model(table: Table, names: list[str], reading: Reading, done: set[str]) -> Claims:
    if not table.named:
        return {}
    claims: Claims = {}
    free = dict.fromkeys(names)
    # Longer names go first: the view "notes.comment" must get its column before "notes" does.
    specs = sorted((s for s in reading.views if s.name not in done), key=lambda s: -len(s.name))
    for spec in specs:
        found = [name for name in free if kinds.feature_name(spec.name, name) != name]
        whole = match_names([spec.name], list(free))[0]
        if whole is not None and (spec.kind != "vector" or not found):
            found = [list(free)[whole]]
        claims |= {spec.name: found} if found else {}
        for name in found:
            del free[name]
    # Then by the features' own names, as a table has them that was trained on with --view.
    specs = [
        spec for spec in specs if spec.features and len(claims.get(spec.name, ())) < spec.width
    ]
    uses = Counter(fold(feature) for spec in specs for feature in spec.features or ())
    loose = list(free)
    for spec in specs:
        held = {fold(kinds.feature_name(spec.name, name)) for name in claims.get(spec.name, ())}
        wanted = [feature for feature in spec.features or () if fold(feature) not in held]
        found = [loose[p] for p in match_names(wanted, loose) if p is not None]
        shared = [name for name in found if uses[fold(name)] > 1]
        if shared and len(shared) == len(found) == spec.width:
            raise DataError(
                f"{table.place}: several of the model's views have the features "
                f"{listed(shared, 3)}: say which this is with --view, as in --view {spec.name}='*'",
                code="ambiguous",
            )
        if len(found) > len(shared):
            claims[spec.name] = claims.get(spec.name, []) + found
    return claims


def _plan_known(
    table: Table, claims: Claims, rest: list[str], reading: Reading
) -> tuple[dict[str, ViewColumns], list[str]]:
    specs = reading.views
    absent = [spec for spec in specs if spec.name not in claims]
    others = _by_prefix(rest)
    if absent and others:  # A misspelt view would pass for a missing one.
        refuse_unknown_views(list(others), {}, specs, table.place)
    widths = [spec.width if spec.kind == "vector" else 1 for spec in absent]
    # With no names to go by, the columns are the missing views' features in order.
    if rest and absent and (not table.named or len(specs) == 1):
        if len(rest) != sum(widths) and not table.named:
            raise DataError(
                f"{table.place} has no header, and {counted(len(rest), 'column')} for the model's "
                f"{sum(widths):,}: give the numbers of the others with --id, --label or --ignore",
                code="wrong_width",
            )
        if len(rest) == sum(widths) or not claims:
            for spec, width in zip(absent, widths, strict=True):
                end = len(rest) if spec is absent[-1] else width
                claims, rest = claims | {spec.name: rest[:end]}, rest[end:]
    if not claims:
        raise DataError(
            f"{table.place} has none of the model's views ({listed(s.name for s in specs)}): name "
            f"its columns view.feature, or choose them with --view; they are {listed(rest, 4)}",
            code="no_views",
        )
    views = {
        s.name: kinds.plan_for_model(s, claims[s.name], table) for s in specs if s.name in claims
    }
    used = {name for view in views.values() for name in view.columns}
    return views, rest + [n for columns in claims.values() for n in columns if n not in used]
