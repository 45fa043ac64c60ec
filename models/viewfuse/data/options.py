"""What a user can tell a reader, and what a reader knows of the job it reads for."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal

from viewfuse.data.messages import Problems
from viewfuse.errors import SettingsError
from viewfuse.schema.moments import ORDERS
from viewfuse.schema.names import ColumnIndex
from viewfuse.schema.roles import ColumnRoles
from viewfuse.schema.spelling import fold
from viewfuse.schema.views.base import ViewSpec

Purpose = Literal["train", "predict", "evaluate", "update"]
Split = Literal["train", "test", "all"]


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name. None leaves it to the reader.

    A pattern is a column, variable or table name in any letter case, with `*` and `?` as wildcards,
    or a range such as `3-8` of columns that have numbers for names.
    """

    split: Split | None = None
    label: str | None = None
    id: str | None = None
    """The id column, or "none" to take rows by position."""
    view: tuple[str, ...] = ()
    """Each is `NAME=PATTERN`, with commas between several patterns."""
    ignore: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Further words that mean an empty cell."""
    drop_unlabelled: bool = False
    header: bool | None = None
    skip_rows: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    transpose: bool | None = None
    size_limit: float = 2.0
    """The GiB that a compressed or sparse input may expand to."""
    group: str | None = None
    """The column, variable or table that says which rows belong together, as a subject's do."""
    long: str | None = None
    """A long table's columns, as `SAMPLE,FEATURE,VALUE` and perhaps `,VIEW`; or "none"."""
    date: tuple[str, ...] = ()
    """Columns of dates, where the cells do not show it."""
    date_order: str | None = None
    """Of day, month and year in dates such as 01/02/2024: "dmy", "mdy" or "ymd"."""
    time: str | None = None
    """The column by which the rows are ordered in time."""
    signal: tuple[str, ...] = ()
    """Views that are signals, where they could be images or vectors."""
    image: tuple[str, ...] = ()
    """Arrays that are images, where they could be signals."""
    steps: str | None = None
    """The column that orders the samples, in a table with a row for each time step; or "none"."""

    def __post_init__(self) -> None:
        for name in (own.name for own in fields(self) if own.default == ()):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        named = {"tab": "\t", "\\t": "\t", "space": " "}
        object.__setattr__(self, "delimiter", named.get(self.delimiter or "", self.delimiter))
        for entry in self.view:
            name, _, pattern = entry.partition("=")
            _expect(bool(name.strip() and pattern.strip()), "view", "NAME=PATTERN", entry)
        _expect(
            self.split in (None, "train", "test", "all"), "split", "train, test or all", self.split
        )
        _expect(
            self.date_order in (None, *ORDERS), "date-order", "dmy, mdy or ymd", self.date_order
        )
        _expect(self.decimal in (None, ".", ","), "decimal", "'.' or ','", self.decimal)
        _expect(
            self.delimiter is None
            or (len(self.delimiter.encode()) == 1 and self.delimiter not in '"\r\n\0'),
            "delimiter",
            "one character, 'tab' or 'space'",
            self.delimiter,
        )
        long = len(self.long_columns) in (0, 3, 4)
        _expect(long, "long", "SAMPLE,FEATURE,VALUE, perhaps with ,VIEW; or none", self.long)
        _expect((self.skip_rows or 0) >= 0, "skip-rows", "0 or more", self.skip_rows)
        _expect(self.size_limit > 0, "size-limit", "a positive number of GiB", self.size_limit)
        _expect(_is_encoding(self.encoding), "encoding", "a name such as cp1252", self.encoding)

    @property
    def features(self) -> tuple[str, ...]:
        """The patterns of the columns that are said to be features."""
        return (*self.numeric, *self.categorical, *self.text, *self.date)

    @property
    def long_columns(self) -> list[str]:
        return [] if self.long in (None, "none") else [n.strip() for n in str(self.long).split(",")]

    @property
    def view_patterns(self) -> dict[str, tuple[str, ...]]:
        patterns: dict[str, tuple[str, ...]] = {}
        for entry in self.view:
            name, _, pattern = entry.partition("=")
            patterns[name.strip()] = (*patterns.get(name.strip(), ()), pattern)
        return patterns


@dataclass(frozen=True)
class Reading:
    """The options, the purpose, and the model's views where there is a model."""

    options: ReadOptions
    purpose: Purpose = "train"
    views: tuple[ViewSpec, ...] = ()
    group_remembered: bool = False
    """Whether the name of the groups comes from the model, and not from the user."""
    learnt: ColumnRoles = field(default_factory=ColumnRoles)
    """What the columns of the model's training data were for."""
    problems: Problems = field(default_factory=Problems)

    def __post_init__(self) -> None:
        learnt = (word for spec in self.views for word in spec.missing)
        missing = tuple(dict.fromkeys((*self.options.missing, *learnt)))
        object.__setattr__(self, "options", replace(self.options, missing=missing))

    @cached_property
    def index(self) -> ColumnIndex:
        return ColumnIndex(self.views, self.learnt)

    @property
    def needs_labels(self) -> bool:
        return self.purpose != "predict"

    @property
    def needs_groups(self) -> bool:
        """Whether the column that --group names must be there. Rows to be scored may lack it."""
        return self.purpose in ("train", "update") and not self.group_remembered

    @property
    def split(self) -> Split:
        """The part to read, of a file that holds its own split."""
        return self.options.split or ("train" if self.purpose == "train" else "test")

    def given(self, **options: Any) -> "Reading":
        return replace(self, options=replace(self.options, **options))

    def remembered(self, role: Literal["label", "id"], names: Iterable[str]) -> str | None:
        """The one of `names` that had this role at training, unless an option names another."""
        name: str | None = getattr(self.learnt, role)
        # A column of a table with no header is known by a number, which says nothing elsewhere.
        if name is None or name.isdecimal() or getattr(self.options, role):
            return None
        return next((own for own in names if fold(own) == fold(name)), None)

    def spec(self, name: str) -> ViewSpec | None:
        """The model's view of this name, in any letter case."""
        exact = (spec for spec in self.views if spec.name == name)
        loose = (spec for spec in self.views if fold(spec.name) == fold(name))
        return next(exact, None) or next(loose, None)


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a name fits a pattern, or a part of one between commas."""
    return any(
        fold(name) == fold(part) or fnmatchcase(fold(name), fold(part)) or _in_range(name, part)
        for pattern in patterns
        for part in (pattern, *pattern.split(","))
    )


def _in_range(name: str, part: str) -> bool:
    low, _, high = part.strip().partition("-")
    return all(map(str.isdecimal, (low, name, high))) and int(low) <= int(name) <= int(high)


def _expect(holds: bool, option: str, expected: str, found: object) -> None:
    if not holds:
        raise SettingsError(f"--{option}: expected {expected}, got {found!r}")


def _is_encoding(name: str | None) -> bool:
    try:
        return name is None or bool("a".encode(name))
    except (LookupError, ValueError):
        return False
