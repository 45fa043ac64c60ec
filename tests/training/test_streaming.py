"""Training on parts: in one process, and on a real Dask cluster."""

import numpy as np
import pytest

from tests.support.cluster import kill_a_worker_at, local_cluster
from tests.support.synthetic import arrays, blobs, dataset_of, nll, save_parts
from viewfuse import ViewfuseError
from viewfuse.data import open_source
from viewfuse.scoring import runner as clustering
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

SETTINGS = parse_settings({"sample_rows": 300, "mgp": {"basis_points": 100}})
TRAINING, TEST = blobs(12_000, spread=2), blobs(3000, seed=1, spread=2)


def answers(data, **options):
    trained = train(data, SETTINGS, device="cpu", **options)
    return trained.predictor(threads=1).predict(arrays(TEST))


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = save_parts(tmp_path_factory.mktemp("rows") / "parts", TRAINING, 6)
    return open_source(folder, purpose="train")


@pytest.fixture(scope="module")
def alone(parts):
    return answers(parts)


def test_parts_give_the_model_of_the_same_rows_in_memory(alone):
    np.testing.assert_allclose(alone.probabilities, answers(TRAINING).probabilities, atol=1e-4)


def test_rows_outside_the_sample_are_learnt_and_the_flag_keeps_its_rate(alone):
    assert nll(alone, TEST.labels) < nll(answers(TRAINING.take(slice(300))), TEST.labels) - 0.01
    assert 0.02 < alone.ood.mean() < 0.09


def test_a_rare_class_at_the_end_of_sorted_rows_is_learnt():
    views = {name: np.vstack([v, v[:20] + 9]) for name, v in arrays(TRAINING).items()}
    data = dataset_of(views, [*TRAINING.labels, *["zebra"] * 20])
    predictor = train(data, SETTINGS, device="cpu").predictor(threads=1)
    found = predictor.predict({name: v[:100] + 9 for name, v in arrays(TEST).items()})
    assert (found.label == "zebra").mean() > 0.9


@pytest.mark.parametrize("row", [5, 7001, 11_999])
def test_a_bad_value_is_named_by_its_row_in_the_whole_data(row):
    views = arrays(blobs(12_000))
    views["sound"][row, 1] = np.inf
    few = SETTINGS.model_copy(update={"sample_rows": 16})
    with pytest.raises(ViewfuseError, match=f"row {row + 1:,} of the data, view 'sound'"):
        train(dataset_of(views, TRAINING.labels), few, device="cpu")


def test_two_workers_give_the_one_process_model_also_when_one_is_killed(parts, alone, tmp_path):
    with local_cluster() as cluster:
        address = cluster.scheduler_address
        both = answers(parts, scheduler=address)
        np.testing.assert_allclose(both.probabilities, alone.probabilities, atol=1e-4)

        killed = kill_a_worker_at(cluster, "sum_part")
        one = answers(parts, scheduler=address)
        assert killed.is_set()
        np.testing.assert_allclose(one.probabilities, alone.probabilities, atol=1e-4)

        folder = save_parts(tmp_path / "damaged", TRAINING, 3)
        source = open_source(folder, purpose="train")
        (folder / "part-1.parquet").write_bytes(b"PAR1")
        with pytest.raises(ViewfuseError, match=r"part-1\.parquet"):
            answers(source, scheduler=address)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(clustering, "CONNECT_SECONDS", 0.2)
    with local_cluster(workers=0) as cluster:
        address = cluster.scheduler_address
    with pytest.raises(ViewfuseError, match=f"cannot reach a Dask scheduler at {address}"):
        answers(blobs(), scheduler=address)
