"""The schema in words, as training prints it."""

from itertools import groupby

from viewfuse.data.dataset import Dataset
from viewfuse.data.messages import counted, shown

_MOST_ALIKE = 20
"""A longer run of columns of one kind is given by its ends."""


def describe_schema(dataset: Dataset) -> str:
    """A line for each column, with its role, its kind and its view."""
    roles, lines = dataset.columns, [("column", "role", "kind", "view")]
    for role in ("id", "label", "group", "time", "steps"):
        lines += [(_name(name), role, "", "")] if (name := getattr(roles, role)) else []
    for name, view in dataset.views.items():
        if view.kind != "vector":
            names = list(map(_name, view.features or [name]))
            if len(names) > _MOST_ALIKE:
                names = [f"{names[0]} … {names[-1]} ({counted(len(names), 'column')})"]
            lines += [(own, "feature", view.kind, _name(name)) for own in names]
            continue
        kinds = [view.column(position).describe() for position in range(view.values.shape[1])]
        for kind, run in groupby(range(len(kinds)), kinds.__getitem__):
            names = [_name(view.feature(position)) for position in run]
            if len(names) > _MOST_ALIKE or (len(names) > 1 and not view.features):
                names = [f"{names[0]} … {names[-1]} ({counted(len(names), 'column')})"]
            lines += [(own, "feature", kind, _name(name)) for own in names]
    unused = [name for name in roles.unused if name != roles.time]
    lines += [(_name(name), "unused", "", "") for name in unused[:_MOST_ALIKE]]
    if more := len(unused[_MOST_ALIKE:]):
        lines.append((f"{more:,} more", "unused", "", ""))
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _name(name: str) -> str:
    return shown(name)[1:-1]
