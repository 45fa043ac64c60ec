"""One version of a model, warmed and ready for requests."""

from time import perf_counter

from viewfuse import Predictor
from viewfuse.inputs.batch import Batch
from viewfuse_service.inference.batcher import Batcher, Capacity
from viewfuse_service.settings import ServerSettings
from viewfuse_service.telemetry.model_metrics import ModelMetrics
from viewfuse_service.v1.reader import InstanceReader
from viewfuse_service.v1.writer import RecordWriter
from viewfuse_service.v2.reader import TensorReader
from viewfuse_service.v2.writer import TensorWriter

_MAX_BATCH = {"cpu": 256, "cuda": 4096}
_ENCODER_BATCH = {"cpu": 16, "cuda": 256}
_QUICK_SECONDS = 0.003
_QUICK_ROWS = (1, 2, 4, 8, 16, 32, 64)


class ServedModel:
    """A request keeps the version that it began with, whatever is swapped in meanwhile."""

    def __init__(
        self, name: str, predictor: Predictor, settings: ServerSettings, capacity: Capacity
    ) -> None:
        self.name, self.predictor = name, predictor
        manifest, device = predictor.manifest, predictor.device
        self.example = {"instances": [manifest.probes[0].instance]}
        only_vectors = all(view.kind == "vector" for view in manifest.views)
        row = predictor.decoder.from_instances(self.example["instances"])
        # A small image or a missing view still takes a whole row of the graph's input.
        self.max_rows = max(1, min(settings.max_rows, settings.queue_bytes // row.nbytes))
        self.instances = InstanceReader(predictor.decoder, self.max_rows)
        self.records = RecordWriter(name, manifest)
        self.inputs = TensorReader(predictor.decoder, self.max_rows)
        self.outputs = TensorWriter(name, manifest, predictor.run(row))
        self.metrics = ModelMetrics(name, manifest, device)
        default_batch = (_MAX_BATCH if only_vectors else _ENCODER_BATCH)[device]
        self.batcher = Batcher(
            predictor.run,
            capacity,
            self.metrics,
            max_batch=settings.max_batch or default_batch,
            quick_rows=self._quick_rows(row) if only_vectors else 0,
        )

    def _quick_rows(self, row: Batch) -> int:
        """The largest of `_QUICK_ROWS` that runs within `_QUICK_SECONDS`, or 0."""
        quick = 0
        for rows in _QUICK_ROWS:
            batch = Batch.join([row] * rows)
            if all(self._time(batch) > _QUICK_SECONDS for _ in range(5)):
                break
            quick = rows
        return quick

    def _time(self, batch: Batch) -> float:
        started = perf_counter()
        self.predictor.run(batch)
        return perf_counter() - started
