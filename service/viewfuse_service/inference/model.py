"""One version of a model, warmed and ready, and the way of a request through it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.json import encode

from viewfuse import Predictor
from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array
from viewfuse.data.apply.records import Instances
from viewfuse_service.errors import overloaded
from viewfuse_service.inference.batcher import Batcher, RunPart
from viewfuse_service.inference.budget import (
    SMALL_BODY,
    Capacity,
    Lease,
    Place,
    RefusalPace,
    TransferBudget,
)
from viewfuse_service.inference.short_runs import ShortRuns
from viewfuse_service.inference.workers import Workers
from viewfuse_service.response import Headers, Response
from viewfuse_service.settings import ServerSettings
from viewfuse_service.telemetry.model_metrics import ModelMetrics
from viewfuse_service.v1 import paste
from viewfuse_service.v1.reader import InstanceReader
from viewfuse_service.v1.writer import RecordWriter
from viewfuse_service.v2.reader import TensorReader
from viewfuse_service.v2.writer import TensorWriter

if TYPE_CHECKING:
    from viewfuse_service.store.capture import Capture

T = TypeVar("T")
Answer = tuple[Response, Lease | None]
"""A large answer comes with the room that it takes, which the caller releases once it is sent."""

_MAX_BATCH = {"cpu": 256, "cuda": 4096}
_ENCODER_BATCH = {"cpu": 16, "cuda": 256}
_QUICK_ANSWER_BYTES = 1 << 19
"""What takes a few milliseconds to write."""
_QUICK_ROWS = 64
"""So many rows of columns are read on the event loop, if their body is small."""
_NUMBER_BYTES = 24
"""The longest float in JSON, with its comma."""
_KEY_BYTES = 20
"""A field's name in JSON, with its punctuation."""


@dataclass(frozen=True)
class Resources:
    """What all models share."""

    settings: ServerSettings
    queue: Capacity
    refusals: RefusalPace
    answers: TransferBudget
    workers: Workers


class ServedModel:
    """A request keeps the version that it began with, whatever is swapped in meanwhile.

    Small requests are read and written on the event loop, and all others in threads.
    """

    capture: "Capture | None" = None
    """Where answered rows go, if the server has a store."""

    def __init__(self, name: str, predictor: Predictor, shared: Resources) -> None:
        self.name, self.predictor, self._shared = name, predictor, shared
        manifest, device, settings = predictor.manifest, predictor.device, shared.settings
        self.example = {"instances": [manifest.probes[0].instance]}
        self._only_vectors = only_vectors = all(view.has_columns for view in manifest.views)
        row = predictor.decoder.from_instances(self.example["instances"])
        sample = predictor.run(row)
        self._binary_bytes = sum(values.nbytes for values in sample.values())
        self._json_bytes = _json_bytes(manifest, sample)
        # A small image or a missing view still takes a whole row of the graph's input.
        self._row_bytes = row.nbytes + self._binary_bytes
        fitting = settings.queue_bytes // max(self._row_bytes, self._json_bytes)
        self.max_rows = max(1, min(settings.max_rows, fitting))
        self.instances = InstanceReader(predictor.decoder, self.max_rows)
        # The most that one filled column adds to an answer, with its quotes and comma.
        self._name_bytes = max(map(len, predictor.decoder.index.places)) + 3
        self.records = RecordWriter(name, manifest)
        self.inputs = TensorReader(predictor.decoder, self.max_rows)
        self.outputs = TensorWriter(name, manifest, sample)
        self.metrics = ModelMetrics(name, predictor, settings.drift_rows)
        default_batch = (_MAX_BATCH if only_vectors else _ENCODER_BATCH)[device]
        max_batch = settings.max_batch or default_batch
        short = ShortRuns(predictor, row, settings.threads)
        self.batcher = Batcher(
            partial(short.run, max_rows=max_batch),
            self.metrics,
            max_batch=max_batch,
            quick_rows=short.rows,
        )

    async def predict(self, body: bytes) -> Answer:
        rows = self.instances.estimate_rows(body)
        with await self._admit(rows, len(body)) as place:
            given = await self._read(self.instances.read, rows, body)
            if not (rows := len(given.batch)):
                return self.records.write(None, given), None
            named = given.ids is not None
            if self.capture and not given.trial:
                prefix, own = self.capture.id_prefix(), given.ids or [None] * rows
                given.ids = [f"{prefix}{n}" if name is None else name for n, name in enumerate(own)]
            size = rows * self._json_bytes + sum(map(len, given.filled or ())) * self._name_bytes
            return await self._answer(place, given, named, size, self.records.write, given)

    async def infer(self, body: bytes, header_length: bytes | None) -> Answer:
        rows = self.inputs.estimate_rows(body)
        with await self._admit(rows, len(body)) as place:
            request, given = await self._read(self.inputs.read, rows, body, header_length)
            wanted, rows = self.outputs.choose(request), len(given.batch)
            headers: Headers = ()
            if self.capture:  # The protocol has no place for an id of each row.
                prefix = self.capture.id_prefix()
                given.ids = [f"{prefix}{row}" for row in range(rows)]
                headers = ((b"x-row-id-prefix", prefix.encode()),)
            size = rows * (self._binary_bytes if all(wanted.values()) else self._json_bytes)
            write = self.outputs.write
            return await self._answer(place, given, False, size, write, wanted, request.id, headers)

    async def parse(self, body: bytes) -> Answer:
        shared, decoder = self._shared, self.predictor.decoder
        response = await shared.workers.run(
            self.name, len(body) <= SMALL_BODY, paste.parse, decoder, body
        )
        size = len(response.body)
        return response, await shared.answers.lease(self.name, size) if size > SMALL_BODY else None

    async def _admit(self, rows: int, size: int) -> Place:
        """Take room for about these rows before they are parsed. What is admitted is answered."""
        if self._why_not(rows):
            await self._shared.refusals.wait(size)
            if reason := self._why_not(rows):
                raise overloaded(reason)
        return Place(self._shared.queue, self.name, rows, self._row_bytes)

    def _why_not(self, rows: int) -> str | None:
        queue = self._shared.queue
        if not queue.fits(self.name, rows, rows * self._row_bytes):
            return "the queue is full"
        waiting = queue.rows.held[self.name] * self.batcher.seconds_per_row
        # Short requests take turns with long ones, and so do not wait for all of their work.
        if rows > self.batcher.max_batch and waiting > self._shared.settings.client_timeout:
            return f"the model has about {waiting:.0f} seconds of work waiting"
        return None

    async def _read(self, read: Callable[..., T], rows: int, body: bytes, *more: Any) -> T:
        small = len(body) <= SMALL_BODY
        if small and rows <= _QUICK_ROWS and self._only_vectors:
            return read(body, *more)
        return await self._shared.workers.run(self.name, small, read, body, *more)

    async def _answer(
        self,
        place: Place,
        given: Instances,
        named: bool,
        size: int,
        write: Callable[..., Response],
        *more: Any,
    ) -> Answer:
        """Run the rows, and write their outputs, which take about `size` bytes.

        `named` says that the client chose ids, which earlier rows may have had too.
        """
        batch = given.batch
        place.resize(len(batch))
        if not self.capture:
            batch.originals.clear()
        part = await self.batcher.submit(batch, counted=not given.trial)
        if size <= SMALL_BODY:
            answer: Answer = write(part, *more), None
        else:
            answer = await self._write_large(size, write, part, *more)
        if self.capture and not given.trial:
            self.capture.offer(part, given, named)
        return answer

    async def _write_large(
        self, size: int, write: Callable[..., Response], part: RunPart, *more: Any
    ) -> Answer:
        lease = await self._shared.answers.lease(self.name, size)
        try:
            quick = size <= _QUICK_ANSWER_BYTES
            return await self._shared.workers.run(self.name, quick, write, part, *more), lease
        except BaseException:
            lease.release()
            raise


def _json_bytes(manifest: Manifest, sample: Mapping[str, Array]) -> int:
    """About the most that one row of `sample` can take in an answer in JSON."""
    classes = [len(encode(label)) + 1 for label in manifest.classes]
    numbers = sum(values.size for values in sample.values() if values.dtype.kind == "f")
    view_fields = sum(name.startswith("view_") for name in sample)
    views = sum(
        2 * len(encode(view.name)) + max(classes) + view_fields * _KEY_BYTES
        for view in manifest.views
    )
    return numbers * _NUMBER_BYTES + len(sample) * _KEY_BYTES + sum(classes) + views
