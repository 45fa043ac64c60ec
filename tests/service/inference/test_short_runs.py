"""Which runs stay short, by a clock on which a row takes a set time."""

import pytest

from tests.service.toy import ROW
from viewfuse import Predictor
from viewfuse.batch import Batch
from viewfuse_service.inference import short_runs


@pytest.mark.parametrize(
    ("row_seconds", "threads", "short", "on_one_thread"),
    [(0.0009, 2, 8, [2, 8]), (0.0009, 1, 8, []), (0.02, 2, 0, [])],
)
def test_short_shared_runs_use_one_thread(
    toy, monkeypatch, row_seconds, threads, short, on_one_thread
):
    runs = []
    monkeypatch.setattr(Predictor, "run", lambda self, batch, *_: runs.append((self, len(batch))))
    monkeypatch.setattr(short_runs, "perf_counter", lambda: sum(n for _, n in runs) * row_seconds)
    row = toy.decoder.from_instances([ROW])
    plan = short_runs.ShortRuns(toy, row, threads)
    assert plan.rows == short
    runs.clear()
    for rows in (1, 2, 8, 9):
        plan.run(Batch.join([row] * rows), 64)
    assert [rows for predictor, rows in runs if predictor is not toy] == on_one_thread
