"""JSON lines on stderr, written by a thread so that a slow reader never stops the server."""

import logging
import os
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson

_BACKLOG = 20_000
_GATHER_SECONDS = 0.05
_LOGGERS = ("viewfuse", "uvicorn", "asyncio")


class JsonLog(logging.Handler):
    """Inside `with`, it also carries the records of viewfuse's and uvicorn's loggers."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._entries: deque[tuple[float, dict[str, Any]]] = deque()
        self._waiting = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)

    def __enter__(self) -> "JsonLog":
        self._thread.start()
        for name in _LOGGERS:
            logging.getLogger(name).addHandler(self)
        logging.getLogger("viewfuse").setLevel(logging.INFO)
        return self

    def __exit__(self, *_: object) -> None:
        for name in _LOGGERS:
            logging.getLogger(name).removeHandler(self)
        self._stopping = True
        self._waiting.set()
        self._thread.join(timeout=2)

    def add(self, entry: dict[str, Any]) -> None:
        if len(self._entries) >= _BACKLOG:
            self.dropped += 1
            return
        self._entries.append((time.time(), entry))
        if not self._waiting.is_set():
            self._waiting.set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().encode(errors="replace").decode()
        entry = {"level": record.levelname.lower(), "message": message}
        if record.exc_info and record.exc_info[0]:
            # An exception's text can quote a request, so only its type and frames are kept.
            entry["exception"] = record.exc_info[0].__name__
            entry["frames"] = "".join(traceback.format_tb(record.exc_info[2]))
        self.add(entry | getattr(record, "fields", {}))

    def _write(self) -> None:
        while self._entries or not self._stopping:
            if not self._stopping:
                self._waiting.wait()
                time.sleep(_GATHER_SECONDS)
            self._waiting.clear()
            text = b"".join(_line(*self._entries.popleft()) for _ in range(len(self._entries)))
            with suppress(OSError):
                while text:
                    text = text[os.write(2, text) :]


def _line(moment: float, entry: dict[str, Any]) -> bytes:
    stamped = {"time": datetime.fromtimestamp(moment, UTC), **entry}
    return orjson.dumps(stamped, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)
