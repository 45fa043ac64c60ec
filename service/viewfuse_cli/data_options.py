"""The readers' flags, declared once for every command that takes DATA."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from typing import Annotated, Any

import typer

from viewfuse.data import ReadOptions

_WHAT = "What the data holds"
_HOW = "How a file is written (found out unless given)"
_Many = list[str] | None


class _Split(StrEnum):
    train = "train"
    test = "test"
    all = "all"


_FLAGS: tuple[tuple[str, Any, str | None, str, str], ...] = (
    ("--split", _Split | None, None, _WHAT, "The part to read, where a file has its own split."),
    ("--label", str | None, "NAME", _WHAT, "The column, variable or table of labels."),
    ("--id", str | None, "NAME", _WHAT, "The column of ids; 'none' takes rows by position."),
    ("--group", str | None, "COLUMN", _WHAT, "What rows belong together by, such as a subject."),
    ("--view", _Many, "NAME=PATTERN", _WHAT, "A view and its columns, as in audio='mfcc_*'."),
    ("--ignore", _Many, "PATTERN", _WHAT, "Columns, variables or tables to leave out."),
    ("--numeric", _Many, "PATTERN", _WHAT, "Columns that are numeric features."),
    ("--categorical", _Many, "PATTERN", _WHAT, "Columns that are categories."),
    ("--text", _Many, "PATTERN", _WHAT, "Columns that are free text."),
    ("--date", _Many, "PATTERN", _WHAT, "Columns that are dates, where the cells do not show it."),
    ("--time", str | None, "COLUMN", _WHAT, "What orders the rows, to judge later by earlier."),
    ("--signal", _Many, "VIEWS", _WHAT, "Views that are signals, and could be images or vectors."),
    ("--image", _Many, "VIEWS", _WHAT, "Arrays that are images, and could be signals."),
    ("--steps", str | None, "COLUMN", _WHAT, "What orders an id's rows as time steps, or none."),
    ("--missing", _Many, "WORD", _WHAT, "Another word for an empty cell."),
    ("--drop-unlabelled", bool, None, _WHAT, "Leave out rows with no label, and count them."),
    ("--header/--no-header", bool | None, None, _HOW, "Whether the first row names the columns."),
    ("--skip-rows", int | None, "N", _HOW, "The number of lines above the table."),
    ("--delimiter", str | None, "CHAR", _HOW, "What parts the cells: a character, tab or space."),
    ("--decimal", str | None, "CHAR", _HOW, "The decimal mark: '.' or ','."),
    ("--date-order", str | None, "ORDER", _HOW, "How to read 01/02/03: dmy, mdy or ymd."),
    ("--encoding", str | None, "NAME", _HOW, "The text encoding, such as cp1250."),
    ("--long", str | None, "COLUMNS", _HOW, "A long table's SAMPLE,FEATURE,VALUE[,VIEW], or none."),
    ("--sheet", str | None, "NAME", _HOW, "The sheet of a workbook."),
    (
        "--transpose/--no-transpose",
        bool | None,
        None,
        _HOW,
        "Whether rows are features, and columns samples.",
    ),
    ("--size-limit", float, "GIB", _WHAT, "What compressed or sparse input may expand to."),
)


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the readers' flags in place of its keyword parameter `read_options`."""
    flags = [_parameter(*flag) for flag in _FLAGS]

    @wraps(command)
    def wrapper(*arguments: Any, **named: Any) -> None:
        given = {flag.name: named.pop(flag.name, None) for flag in flags}
        options = ReadOptions(**{name: v for name, v in given.items() if v is not None})
        command(*arguments, **named, read_options=options)

    signature = inspect.signature(command, eval_str=True)
    parameters = [p for p in signature.parameters.values() if p.name != "read_options"] + flags
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parameter(flag: str, kind: Any, value: str | None, panel: str, text: str) -> inspect.Parameter:
    name = flag.partition("/")[0].removeprefix("--").replace("-", "_")
    default = getattr(ReadOptions(), name)
    option = typer.Option(flag, metavar=value, help=text, rich_help_panel=panel)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if default == () else default,
        annotation=Annotated[kind, option],
    )
