"""JSON lines on stderr, written by a thread so that a slow reader never stops the server."""

import logging
import os
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

from msgspec.json import encode

_BACKLOG = 20_000
"""Lines that may wait for a blocked stderr: some seconds at full load, in about 10 MB."""
_GATHER_SECONDS = 0.05
"""Waking for each line, as `QueueListener` does, would take the interpreter from each request."""
_LAST_WRITE_SECONDS = 2


class JsonLog(QueueHandler):
    """Inside `with`, it also carries the records of the `loggers`."""

    queue: SimpleQueue[tuple[float, dict[str, Any]] | None]

    def __init__(self, loggers: Sequence[str]) -> None:
        super().__init__(SimpleQueue())
        self.dropped = 0
        self._loggers = loggers

    def __enter__(self) -> "JsonLog":
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()
        for name in self._loggers:
            logging.getLogger(name).addHandler(self)
        logging.getLogger("viewfuse").setLevel(logging.INFO)
        return self

    def __exit__(self, *_: object) -> None:
        for name in self._loggers:
            logging.getLogger(name).removeHandler(self)
        self.queue.put(None)
        self._thread.join(_LAST_WRITE_SECONDS)

    def prepare(self, record: logging.LogRecord) -> dict[str, Any]:
        message = record.getMessage().encode(errors="replace").decode()
        entry = {"level": record.levelname.lower(), "message": message}
        if record.exc_info and record.exc_info[0]:
            # An exception's text can quote a request, so only its type and frames are kept.
            entry["exception"] = record.exc_info[0].__name__
            entry["frames"] = "".join(traceback.format_tb(record.exc_info[2]))
        return entry | getattr(record, "fields", {})

    def enqueue(self, record: Any) -> None:
        """Take a line's fields. The access log calls this itself, to spare a `LogRecord`."""
        if self.queue.qsize() < _BACKLOG:
            self.queue.put((time.time(), record))
        else:
            self.dropped += 1

    def _write(self) -> None:
        while first := self.queue.get():
            time.sleep(_GATHER_SECONDS)
            entries = [first, *(self.queue.get() for _ in range(self.queue.qsize()))]
            text = b"".join(_line(*entry) for entry in entries if entry)
            with suppress(OSError):
                while text:
                    text = text[os.write(2, text) :]
            if None in entries:
                return


def _line(moment: float, entry: dict[str, Any]) -> bytes:
    stamped = {"time": datetime.fromtimestamp(moment, UTC), **entry}
    return encode(stamped) + b"\n"
