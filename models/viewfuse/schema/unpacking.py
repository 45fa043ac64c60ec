"""Lets a caller count, delay or stop the unpacking of files, which a few kB can make costly."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

unpacking: ContextVar[Callable[[int], AbstractContextManager[object]]] = ContextVar(
    "unpacking", default=nullcontext
)
"""Gets a file's number of pixels or samples, and gives the context in which they are in memory."""
