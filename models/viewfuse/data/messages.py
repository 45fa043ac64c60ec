"""Word the faults of files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from viewfuse.errors import DataError, ViewfuseError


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
