"""One version of a model, warmed and ready, and the way of a request through it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import orjson

from viewfuse import Predictor
from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.records import Instances
from viewfuse_service.errors import overloaded
from viewfuse_service.inference.batcher import Batcher, RunPart
from viewfuse_service.inference.budget import SMALL_BODY, Capacity, Lease, Shares, TransferBudget
from viewfuse_service.inference.short_runs import ShortRuns
from viewfuse_service.inference.workers import Workers
from viewfuse_service.response import Response
from viewfuse_service.settings import ServerSettings
from viewfuse_service.telemetry.model_metrics import ModelMetrics
from viewfuse_service.v1 import paste
from viewfuse_service.v1.reader import InstanceReader
from viewfuse_service.v1.writer import RecordWriter
from viewfuse_service.v2.quick import QuickRequest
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
_NUMBER_BYTES = 24
"""The longest float in JSON, with its comma."""
_KEY_BYTES = 20
"""A field's name in JSON, with its punctuation."""


@dataclass(frozen=True)
class Resources:
    """What all models share."""

    settings: ServerSettings
    queue: Capacity
    undecoded: Shares
    """The bytes of small bodies that wait for a thread. Large ones hold a lease."""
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
        only_vectors = all(view.has_columns for view in manifest.views)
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
        self.metrics = ModelMetrics(name, manifest, device)
        default_batch = (_MAX_BATCH if only_vectors else _ENCODER_BATCH)[device]
        max_batch = settings.max_batch or default_batch
        short = ShortRuns(predictor, row, settings.threads)
        self.batcher = Batcher(
            partial(short.run, max_rows=max_batch),
            self.metrics,
            max_batch=max_batch,
            quick_rows=short.rows,
        )

    def require_room(self) -> None:
        """Refuse a request now, rather than after its body has been read and decoded."""
        self._shared.queue.check(self.name, 1, 1)

    async def predict(self, body: bytes) -> Answer:
        small, prefix = len(body) <= SMALL_BODY, self.capture.id_prefix() if self.capture else ""
        if small and (batch := self.instances.read_plain(body)) is not None:
            return await self._answer(batch, None, prefix, self._json_bytes, self._write_records)
        if not small or (given := self.instances.read_named(body)) is None:
            given = await self._read(self.instances.read, body)
        batch = given.batch
        if not len(batch):
            return self.records.write({}, batch.present, given), None
        row_bytes = self._json_bytes + sum(map(len, given.filled or ())) * self._name_bytes // len(
            batch
        )
        answer = await self._answer(batch, given, prefix, row_bytes, self._write_records)
        if given.filled:
            self._count_gaps(batch)
        return answer

    async def parse(self, body: bytes) -> Answer:
        response = await self._read(partial(paste.parse, self.predictor.decoder), body)
        size = len(response.body)
        lease = await self._shared.answers.lease(self.name, size) if size > SMALL_BODY else None
        return response, lease

    async def infer(self, body: bytes, header_length: bytes | None) -> Answer:
        light = self.inputs.read_light(body, header_length)
        request, batch = light or await self._read(self.inputs.read, body, header_length)
        wanted = self.outputs.choose(request)
        row_bytes = self._binary_bytes if all(wanted.values()) else self._json_bytes
        prefix = self.capture.id_prefix() if self.capture else ""
        write = partial(self._write_tensors, wanted, request.id)
        answer = await self._answer(batch, None, prefix, row_bytes, write)
        if not isinstance(request, QuickRequest):
            self._count_gaps(batch)
        return answer

    def _count_gaps(self, batch: Batch) -> None:
        masks = (
            spec.gaps(own)
            for spec, own in zip(self.predictor.manifest.views, batch.inputs, strict=True)
        )
        self.metrics.count_fills([0 if mask is None else int(mask.sum()) for mask in masks])

    def _write_records(self, part: RunPart, given: Instances | None, prefix: str) -> Response:
        """With a `prefix`, a row that has no id gets that and its position."""
        if given is None and self._may_encode_whole(part):
            rows = part.encoded(self.records.encode_rows)
            if prefix:
                start = prefix.encode()
                rows = [b'{"id":"%b%d",%b' % (start, n, row[1:]) for n, row in enumerate(rows)]
            if response := self.records.join(rows):
                return response
        outputs, present = part.arrays()
        if prefix:
            given = given or Instances(Batch((), present))
            own = given.ids or [None] * len(present)
            given.ids = [f"{prefix}{n}" if name is None else name for n, name in enumerate(own)]
        return self.records.write(outputs, present, given)

    def _write_tensors(
        self,
        wanted: Mapping[str, bool],
        request_id: str | None,
        part: RunPart,
        _: None,
        prefix: str,
    ) -> Response:
        response = None
        if (
            wanted is self.outputs.all_in_json
            and part.is_one_row()
            and self._may_encode_whole(part)
        ):
            response = self.outputs.join(part.encoded(self.outputs.encode_rows)[0], request_id)
        response = response or self.outputs.write(part.arrays()[0], wanted, request_id)
        if not prefix:
            return response
        # The protocol has no place for an id of each row.
        headers = (*response.headers, (b"x-row-id-prefix", prefix.encode()))
        return Response(response.status, response.body, headers)

    def _may_encode_whole(self, part: RunPart) -> bool:
        """Encoding a shared run at once costs a fraction of encoding each request's part."""
        size = len(part.run.present) * self._json_bytes
        return part.rows is not None and size <= _QUICK_ANSWER_BYTES

    async def _read(self, read: Callable[..., T], body: bytes, *more: Any) -> T:
        shared, small = self._shared, len(body) <= SMALL_BODY
        size = len(body) if small else 0
        if small and not shared.undecoded.fits(self.name, size):
            raise overloaded("too many requests wait to be read")

        def checked() -> T:
            self.require_room()  # The queue may have filled while the body arrived or waited.
            return read(body, *more)

        shared.undecoded.add(self.name, size)
        try:
            return await shared.workers.run(self.name, small, checked)
        finally:
            shared.undecoded.add(self.name, -size)

    async def _answer(
        self,
        batch: Batch,
        given: Instances | None,
        prefix: str,
        row_bytes: int,
        write: Callable[..., Response],
    ) -> Answer:
        """Queue and run the rows, and write their outputs, which take `row_bytes` a row."""
        shared, rows = self._shared, len(batch)
        size = rows * self._row_bytes
        shared.queue.check(self.name, rows, size)
        if rows > self.batcher.max_batch:  # Short requests take turns with long ones.
            waiting = shared.queue.rows.held[self.name] * self.batcher.seconds_per_row
            if waiting > shared.settings.client_timeout:
                raise overloaded(f"the model has about {waiting:.0f} seconds of work waiting")
        if not self.capture:
            batch.originals.clear()
        shared.queue.add(self.name, rows, size)
        try:
            part = await self.batcher.submit(batch)
            if rows * row_bytes <= SMALL_BODY:
                answer: Answer = write(part, given, prefix), None
            else:
                answer = await self._write_large(rows * row_bytes, write, part, given, prefix)
        finally:
            shared.queue.add(self.name, -rows, -size)
        if self.capture:
            self.capture.offer(batch, part, given, prefix)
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
    classes = [len(orjson.dumps(label)) + 1 for label in manifest.classes]
    numbers = sum(values.size for values in sample.values() if values.dtype.kind == "f")
    view_fields = sum(name.startswith("view_") for name in sample)
    views = sum(
        2 * len(orjson.dumps(view.name)) + max(classes) + view_fields * _KEY_BYTES
        for view in manifest.views
    )
    return numbers * _NUMBER_BYTES + len(sample) * _KEY_BYTES + sum(classes) + views
