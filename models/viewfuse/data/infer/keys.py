"""Find the labels, ids, groups, times and split among the columns of a wide table."""

from collections.abc import Collection
from dataclasses import replace

from viewfuse.data.apply.keys import Keys
from viewfuse.data.infer import groups, roles
from viewfuse.data.messages import counted, listed, shown
from viewfuse.data.names import CHANCE_KEPT, RANDOM_DRAW, TRAFFIC_WEIGHT, is_called_label
from viewfuse.data.options import Reading, matches
from viewfuse.data.table import Table
from viewfuse.errors import DataError
from viewfuse.schema.spelling import loose_name


def find_keys(table: Table, reading: Reading) -> tuple[Keys, list[str], list[str]]:
    """The keys that an option or a name marks, the other columns, and notes."""
    options = reading.options
    group, notes = groups.find_group(table, reading)
    names = [name for name in table.names if not matches(name, options.ignore) and name != group]
    marks = RANDOM_DRAW, CHANCE_KEPT, TRAFFIC_WEIGHT
    spelt = {loose_name(name): name for name in names}
    draw, _, weight = found = [spelt.get(loose_name(mark)) for mark in marks]
    names = [name for name in names if name not in found]
    free = [name for name in names if not _is_feature(name, reading)]
    label = _find_label(table, free, reading)
    free = [name for name in free if name != label]
    id_ = reading.remembered("id", free) or roles.named_id(free)
    if options.id not in (None, "none"):
        id_ = roles.require_column(table, options.id or "", "--id")
    split, time = roles.find_split(table, free), None
    taken = {label, id_, split, roles.named_id(free), *_indexes(table, reading)}
    if options.time and not reading.views:
        time = roles.plan_times(table, roles.require_column(table, options.time, "--time"), options)
        taken |= set() if time.columns[0].kind == "date" else set(time.used)
    copies = [name for name in free if is_called_label(name.rpartition(".")[2])]
    taken |= {name for name in copies if not matches(name, options.categorical)}
    keys = Keys(label, id_, group, time, split, draw, weight)
    return keys, [name for name in names if name not in taken], notes


def guess_id(table: Table, loose: list[str], reading: Reading) -> str | None:
    """Ids that only their values show: among the columns of no view, or in a saved index."""
    free = [
        n for n in loose if not (_is_feature(n, reading) or matches(n, reading.options.features))
    ]
    shuffled = (name for name in _indexes(table, reading) if not roles.is_counter(table, name))
    return roles.guess_id(table, free) or next(shuffled, None)


def settle_keys(
    table: Table, keys: Keys, features: Collection[str], reading: Reading
) -> tuple[Keys, list[str]]:
    """The keys that this job reads, once the features are known, and notes on what is left out."""
    options, label, notes = reading.options, keys.label, list[str]()
    used = {label, keys.id, keys.group, *features}
    others = [name for name in table.names if name not in used]
    quiet = {*keys.columns, CHANCE_KEPT}
    unused = [name for name in others if name not in quiet and not matches(name, options.ignore)]
    if label is None and reading.needs_labels:
        indexes = _indexes(table, reading)
        unused.remove(label := _leftover_label(table, [n for n in unused if n not in indexes]))
    if label and reading.needs_labels and not options.label and not is_called_label(label):
        notes.append(f"took the labels from the column {shown(label)} (see --label)")
    alike = (n for n in (*unused, keys.id) if n and groups.looks_like_groups(table, n, reading))
    if name := next(alike, None):
        notes += groups.unnamed_note(table.place, name, reading)
    if unused and not reading.problems:
        notes.append(f"left out {counted(len(unused), 'column')} of no view: {listed(unused)}")
    label, group = (label, keys.group) if reading.needs_labels else (None, None)
    id_ = None if options.id == "none" else keys.id
    others = [name for name in (*others, keys.id) if name and name not in (label, id_)]
    return replace(keys, label=label, id=id_, group=group, unused=tuple(others)), notes


def _is_feature(name: str, reading: Reading) -> bool:
    """Whether the model or an option says so. Labels too may be named by --categorical."""
    options = reading.options
    known = bool(reading.views) and reading.index.holds(name)
    return known or matches(name, options.numeric + options.text + options.date)


def _indexes(table: Table, reading: Reading) -> list[str]:
    names = roles.index_columns(table, reading.options.ignore)
    return [name for name in names if not _is_feature(name, reading)]


def _find_label(table: Table, free: list[str], reading: Reading) -> str | None:
    asked = reading.options.label or reading.remembered("label", free)
    if reading.needs_labels:
        label = (
            roles.require_column(table, asked, "--label")
            if asked
            else roles.find_label(table, free)
        )
        if label is None and not reading.views:
            raise _no_labels(table)
        return label
    if asked:
        return roles.find_column(table, asked)
    return next((name for name in free if is_called_label(name)), None)


def _leftover_label(table: Table, unused: list[str]) -> str:
    """With a model at hand, the one column that is not its own holds the labels."""
    named = [name for name in unused if "." not in name]
    if len(named) != 1 or not roles.is_discrete(table, named[0]):
        raise _no_labels(table)
    return named[0]


def _no_labels(table: Table) -> DataError:
    advice = (
        f"name the column with --label; it has {listed(table.names[:3] + table.names[3:][-3:])}"
        if table.named
        else f"it has no header, so give --label the column's number, 1 to {len(table.names)}"
    )
    return DataError(f"{table.place} has no column called 'label': {advice}", code="no_labels")
