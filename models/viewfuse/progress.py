"""Tell the user how training is going."""

import warnings
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


class Progress:
    """Silent, but for warnings and repairs: what a library call gets."""

    def track(self, steps: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
        return iter(steps)

    def note(self, text: str) -> None:
        """Say something that needs no action."""

    def repaired(self, text: str) -> None:
        """Say what a reader changed in the data, or decided about it."""
        self.warn(text)

    def warn(self, text: str) -> None:
        warnings.warn(text, UserWarning, stacklevel=2)


class ConsoleProgress(Progress):
    """Bars, notes and warnings on stderr. Bars do not nest."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def track(self, steps: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
        # A title may hold a view's name, which rich would read as markup.
        description = title.replace("[", r"\[")
        yield from track(steps, description, total, console=self._console)

    def note(self, text: str) -> None:
        self._console.print(text)

    def repaired(self, text: str) -> None:
        self._console.print(f"note: {text}")

    def warn(self, text: str) -> None:
        self._console.print(f"warning: {text}")


class Silent(Progress):
    """For a step whose warnings another step gives too."""

    def warn(self, text: str) -> None:
        pass
