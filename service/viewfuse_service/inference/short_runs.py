"""Find out which runs of a graph are too short to be worth other threads."""

from time import perf_counter

from viewfuse import Predictor
from viewfuse.batch import Batch
from viewfuse.runtime.cores import usable_cores
from viewfuse_service.inference.batcher import Outputs

_SHORT_SECONDS = 0.008
"""The longest run that may hold up the event loop. Reading its requests takes about as long."""
_TIMED_ROWS = (1, 2, 4, 8, 16, 32, 64)
_TIMED_RUNS = 5


class ShortRuns:
    """Runs of up to `rows` rows stay on the event loop, and those of several rows use one thread.

    Such a run is hundreds of small operators. The pool's other threads would spin between them,
    and take more from a busy server than they give. A lone row suggests that cores are free.
    """

    def __init__(self, predictor: Predictor, row: Batch, threads: int | None) -> None:
        self._pooled = self._single = predictor
        self.rows = 0
        only_vectors = all(view.has_columns for view in predictor.manifest.views)
        # A run on CUDA may have to wait for another model's, or for one that is being loaded.
        on_cpu = [rows for rows in _TIMED_ROWS if rows < predictor.session.cuda_from]
        if not (on_cpu and only_vectors and _is_short(predictor, row)):
            return
        if predictor.device == "cpu" and (threads or usable_cores()) > 1:
            self._single = Predictor(predictor.manifest, predictor.files, device="cpu", threads=1)
        for rows in on_cpu:
            if rows > 1 and not _is_short(self._single, Batch.join([row] * rows)):
                break
            self.rows = rows

    def run(self, batch: Batch, max_rows: int) -> Outputs:
        """Any batch, on the threads that suit its size."""
        predictor = self._single if 1 < len(batch.present) <= self.rows else self._pooled
        return predictor.run(batch, max_rows)


def _is_short(predictor: Predictor, batch: Batch) -> bool:
    for _ in range(_TIMED_RUNS):
        started = perf_counter()
        predictor.run(batch)
        if perf_counter() - started <= _SHORT_SECONDS:
            return True
    return False
