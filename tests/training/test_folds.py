"""Groups stay whole in every way of setting rows aside."""

import torch

from viewfuse_training.folds import deal, leading_groups


def test_folds_keep_groups_whole_and_spread_the_classes():
    groups = torch.arange(120) // 2 * -977
    labels = torch.arange(120) // 40
    folds = deal(groups, labels, 5)
    assert torch.equal(folds[::2], folds[1::2])
    assert (3 * folds + labels).bincount().tolist() == [8] * 15


def test_with_few_groups_each_is_a_fold():
    groups = torch.arange(90) % 3
    folds = deal(groups, torch.arange(90) % 2, 64)
    assert len(folds.unique()) == len(torch.stack([groups, folds]).unique(dim=1).T) == 3


def test_leading_groups_are_whole():
    groups = torch.tensor([9, 4, 9, 7, 4, 1])
    assert leading_groups(groups, 3).tolist() == [True, True, True, False, True, False]
