"""Folds, and minibatches from memory and from large data."""

import errno
import tempfile
from types import SimpleNamespace

import pytest
import torch

from viewfuse.errors import TrainingError
from viewfuse.progress import Progress
from viewfuse_training.experts.etp import batches
from viewfuse_training.experts.etp.members import cross_fit, hold_out
from viewfuse_training.job import Rows
from viewfuse_training.settings import Settings


def numbered(start, stop):
    """Rows that carry their own number in every column, sorted by class."""
    ids = torch.arange(start, stop)
    pixels = (ids % 256).to(torch.uint8).view(-1, 1, 1, 1).expand(-1, 2, 3, 1)
    present = torch.stack([torch.ones(len(ids)), ids % 2], dim=1)
    return Rows.without_gaps(
        [ids.float().unsqueeze(1), pixels], present, ids // 1000, ids, ids >= 0
    )


def job_of(sample, rest=()):
    parts = [lambda rows=rows: iter([rows]) for rows in rest]
    return SimpleNamespace(sample=sample, rest=parts, settings=Settings(), progress=Progress())


def every_row(groups):
    return torch.ones(1, len(groups))


@pytest.mark.parametrize("size", [1, 3])
def test_no_member_judges_a_group_that_it_learnt(size):
    labels = torch.tensor([0] * 29 + [1] * 10 + [2]).repeat(size)
    rows = Rows.without_gaps(
        [], torch.ones(len(labels), 1), labels, torch.arange(len(labels)) % 40, labels >= 0
    )
    for members in (cross_fit(rows), hold_out(rows, len(labels))):
        learns = members.learns(rows.groups)
        assert learns[members.judge, members.held_out].sum() == 0
        assert set(labels[learns[0] > 0].tolist()) == {0, 1, 2}
    assert len(members.held_out) == 6 * size
    crossed = cross_fit(rows)
    assert crossed.learns(rows.groups)[0].all()
    assert len(crossed.held_out) == len(labels)
    assert crossed.judge[labels == 1].bincount().tolist() == [0] + [2 * size] * 5


def test_no_batch_is_short():
    with batches.open_batches(job_of(numbered(0, 257)), every_row) as source:
        assert sorted(len(batch.rows.labels) for batch in source) == [85, 86, 86]


def test_an_epoch_streams_each_row_once_and_mixes_sorted_parts(monkeypatch):
    monkeypatch.setattr(batches, "BUFFER_BYTES", 30_000)
    job = job_of(
        numbered(0, 100), [numbered(100, 1000), numbered(1000, 2000), numbered(2000, 3001)]
    )
    torch.manual_seed(0)
    with batches.open_batches(job, lambda groups: (groups >= 10).float()[None]) as source:
        epoch = [batch.rows for batch in source]
        assert len(epoch) == len(source)
        assert not torch.equal(next(iter(source)).rows.features[0], epoch[0].features[0])
    ids = torch.cat([rows.features[0][:, 0] for rows in epoch]).long()
    assert sorted(ids.tolist()) == list(range(10, 3001))
    expected = numbered(0, 3001).take(ids)
    assert torch.equal(torch.cat([rows.features[1] for rows in epoch]), expected.features[1])
    assert torch.equal(torch.cat([rows.present for rows in epoch]), expected.present)
    assert torch.equal(torch.cat([rows.labels for rows in epoch]), expected.labels)
    assert all(rows.labels.bincount()[:3].min() >= 15 for rows in epoch)


def test_a_full_disk_is_named(monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    job = job_of(numbered(0, 20), [numbered(20, 40)])
    with (
        pytest.raises(TrainingError, match=r"No space left.*TMPDIR"),
        batches.open_batches(job, every_row),
    ):
        pass
