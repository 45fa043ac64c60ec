"""The column that says which rows belong together, such as those of one subject."""

from viewfuse.data.infer import roles
from viewfuse.data.messages import option, shown
from viewfuse.data.names import is_group_like
from viewfuse.data.options import Reading, matches
from viewfuse.data.table import Table

_ANSWERS = ({"yes", "no"}, {"y", "n"}, {"true", "false"}, {"0", "1"})
_NAME_WORDS = 3  # A person's name has about so many at most, and an email's subject has more.


def find_group(table: Table, reading: Reading) -> tuple[str | None, list[str]]:
    """The column that --group names, and a note if the table may lack it and does."""
    asked = reading.options.group
    if asked is None:
        return None, []
    if reading.needs_groups:
        return roles.require_column(table, asked, "--group"), []
    name = roles.find_column(table, asked)
    return name, [] if name else absent_note(table.place, reading)


def looks_like_groups(table: Table, column: str, reading: Reading, name: str | None = None) -> bool:
    """Whether a column of training data has the name and the repeats of groups.

    `name` stands for the column's own, where it is all that a file or variable holds.
    """
    name = name or column
    if (
        not is_group_like(name)
        or reading.index.holds(name)
        or matches(name, reading.options.features)
    ):
        return False
    if not roles.is_discrete(table, column) or roles.could_be_ids(table, column):
        return False
    words = {word.lower() for word in table.text(column).drop_null().unique().to_pylist()}
    short = sum(len(word.split()) for word in words) <= _NAME_WORDS * len(words)
    return bool(words) and short and words not in _ANSWERS


def unnamed_note(place: object, name: str, reading: Reading) -> list[str]:
    """What it costs to train on rows that come in groups, without saying so."""
    if reading.views or reading.options.group:
        return []
    return [
        f"{place}: {shown(name)} looks like groups of rows. If new rows will come from new groups, "
        f"pass {option('--group', name)} (in Python, groups=): without it the printed accuracy is "
        "too high, and the flags fire on most rows of a new group"
    ]


def absent_note(place: object, reading: Reading) -> list[str]:
    note = f"{place} has no {shown(reading.options.group)} for --group: each row stands alone"
    return [note] if reading.needs_labels else []
