"""Errors that a user can act on. They know nothing of HTTP or exit codes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class ViewfuseError(Exception):
    """A fault with a message for people and a stable `code` for programs."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class InputError(ViewfuseError, ValueError):
    """Rows given for prediction do not fit the model. Each step adds what it knows of the place."""

    code = "bad_input"
    row: int | None = None
    view: str | None = None
    feature: str | int | None = None
    column: str | None = None
    file: object = None
    row_name = "instance {}"

    def at(self, **place: object) -> Self:
        vars(self).update(place)
        return self

    def after(self, start: str = "") -> str:
        """The message, with `start` in place of the instance's number."""
        named = (("view", self.view), ("feature", self.feature))
        parts = [f"{word} {name!r}" for word, name in named if name is not None]
        parts = [f"column {self.column!r}"] if self.column else parts
        place = ", ".join(filter(None, (start, *parts, f"file {self.file}" * bool(self.file))))
        return f"{place}: {self.args[0]}" if place else str(self.args[0])

    def __str__(self) -> str:
        return self.after("" if self.row is None else self.row_name.format(self.row))


@contextmanager
def placed(**place: object) -> Iterator[None]:
    """Add to the place of an `InputError` that is raised within."""
    try:
        yield
    except InputError as error:
        raise error.at(**place) from None


class DataError(ViewfuseError, ValueError):
    """A data file cannot be read, or cannot be trained on. `advice` names options that help."""

    code = "bad_data"

    def __init__(self, message: str, *, code: str | None = None, advice: str = "") -> None:
        super().__init__(message, code=code)
        self.advice = advice

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.args[0], self.advice)))


class SettingsError(ViewfuseError, ValueError):
    """An option or a training setting has no valid meaning."""

    code = "bad_settings"


class ArtifactError(ViewfuseError):
    """An artifact is absent, damaged or too new, or cannot be written."""

    code = "bad_artifact"


class DeviceError(ViewfuseError):
    """The device asked for does not work."""

    code = "device_fault"


class TrainingError(ViewfuseError):
    """Training could not reach a usable model."""

    code = "training_failed"


class MissingExtraError(ViewfuseError, ImportError):
    """A feature needs an optional group of dependencies."""

    code = "missing_extra"

    @classmethod
    def for_extra(cls, extra: str, cause: ImportError) -> "MissingExtraError":
        return cls(
            f"this needs the '{extra}' extra ({cause.name} is not installed): "
            f"install viewfuse again with it, such as by pip install '.[{extra}]' in its checkout"
        )
