"""Word the faults of files."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from viewfuse.errors import DataError, ViewfuseError

_MOST_PROBLEMS, _LONGEST_OPTION = 100, 500


class Problems(list[DataError]):
    """Faults and questions that reading can go on after, so that one message names them all."""

    def ask(self, question: str, advice: str) -> None:
        self.append(DataError(question, code="ambiguous", advice=advice))

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self.append(error)

    @contextmanager
    def reported(self, advice: str | None = None) -> Iterator[None]:
        """Raise them when the block ends. `advice` takes the place of the command line's."""
        try:
            yield
        except DataError as error:
            # With columns set aside there may be no view left, which is no fault of its own.
            self += [] if self and error.code == "no_views" else [error]
        for problem in self:
            problem.advice = problem.advice and (advice or problem.advice)
        if len(lines := list(dict.fromkeys(map(str, self)))) > 1:
            more = len(lines[_MOST_PROBLEMS:])
            lines[_MOST_PROBLEMS:] = [f"and {more:,} more"] * bool(more)
            text = "\n- ".join([f"{len(lines) + max(more - 1, 0):,} things need settling:", *lines])
            raise DataError(text, code=self[0].code)
        if self:
            raise self[0]


@contextmanager
def damage_named(path: object, form: str) -> Iterator[None]:
    """Name the file in whatever a parser raises. Damage reaches them as errors of every type."""
    try:
        yield
    except ViewfuseError:
        raise
    except Exception as error:
        if isinstance(error, PermissionError | FileNotFoundError | IsADirectoryError):
            raise DataError(f"cannot read {path}: {error.strerror or error}") from error
        cause = shown(str(error) or type(error).__name__, 200)[1:-1]
        raise DataError(f"{path} is damaged or is not {form}: {cause}", code="damaged") from error


def shown(value: object, longest: int = 60) -> str:
    """A user's text, quoted, cut short and with no control characters."""
    text = str(value)
    return repr(text if len(text) <= longest else text[:longest] + "…")


def listed(values: Iterable[object], most: int = 6) -> str:
    values = list(values)
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(shown(value) for value in values[:most]) + rest


def option(flag: str, value: object) -> str:
    """An option as a shell takes it when it is pasted."""
    text = shlex.quote(str(value)) if str(value).isprintable() else shown(value)
    return f"{flag}{'=' if text.lstrip(chr(39)).startswith('-') else ' '}{text[:_LONGEST_OPTION]}"


def choices(name: str, *flags: str) -> str:
    return "pass one of " + ", ".join(option(flag, name) for flag in flags)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unlabelled(count: int, first: str, drop: bool) -> list[str]:
    """Refuse rows with no label, or where the user has asked to drop them, give the note."""
    if not drop:
        raise DataError(
            f"{first} has no label ({counted(count, 'unlabelled row')} in all): label such rows, "
            "or leave them out with --drop-unlabelled",
            code="missing_label",
        )
    return [f"left out {counted(count, 'row')} with no label, first {first}"]
