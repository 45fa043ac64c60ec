"""Find rows that are nearly the same row: jittered, rounded, saved again or interpolated.

Copies lie much closer to one another than to any other row. Where rows are spread in d dimensions,
the k nearest to a row all lie within ρ times the distance of the next one with chance ρ^(k·d).
A gap counts if it is too wide for that chance. So data with few features, in which close pairs
are common, needs a far wider gap than data with many.
"""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from viewfuse_training.job import Rows
from viewfuse_training.prepare.duplicates import tie_evidence

MOST_COPIES = 100
"""The neighbours that are looked at. A larger crowd is taken for a cluster of real rows."""
WIDEST_RATIO = 0.4
"""The largest ρ. Real rows are less evenly spread than the formula assumes, and do reach 0.5."""
CHANCE = 1e-3
"""The share of ordinary rows that may be given a copy by mistake."""
SKETCH_WIDTH = 128
"""A random projection to this many numbers keeps distances within about a tenth."""
FEWEST_ROWS = 12
"""Fewer rows do not show how far apart rows usually are."""
STRAIGHT = 1e-7
"""A row lies between two others if the cosine of the angle that they make is this near to −1."""
_FLAT = 0.1
"""Neighbours lie in a plane if their third axis is under this share of their first."""
_LINES_TRIED = 6
"""One of this many nearest neighbours nearly always lies on an interpolated row's own line."""
_LOOK_ROWS = 128
_STEP_ROWS = 512


class NearCopies(NamedTuple):
    """Two lists of pairs of rows, each P × 2 positions."""

    close: Tensor
    """A row, and a near copy of it."""
    interpolated: Tensor
    """A row that lies on the line between two others, and the nearer of those."""


def find_near_copies(rows: Rows, most: Tensor) -> NearCopies:
    """Among distinct `rows`, each of which may be in a crowd of at most its entry in `most`."""
    found = [NearCopies(*torch.zeros(2, 0, 2, dtype=torch.int64))]
    sketches = [_sketch(f, has > 0) for f, has in zip(rows.features, rows.present.T, strict=True)]
    # Rows with fewer views are spread in fewer dimensions, so each pattern is judged alone.
    patterns, pattern = rows.present.unique(dim=0, return_inverse=True)
    for index in (pattern.bincount() >= FEWEST_ROWS).nonzero()[:, 0].tolist():
        members = (pattern == index).nonzero()[:, 0]
        views = patterns[index].nonzero()[:, 0].tolist()
        points = _narrowed(torch.cat([sketches[view][members] for view in views], dim=1)).double()
        distances, neighbours = _nearest(points)
        own = [rows.features[view] for view in views]
        by_chance = partial(_tied_by_chance, own, members)

        copies = _count_copies(distances, most[members])
        crowded = copies.nonzero()[:, 0]
        widest = torch.stack([crowded, neighbours[crowded, copies[crowded] - 1]], dim=1)
        copies[crowded[by_chance(members[widest])]] = 0
        row, rank = (torch.arange(neighbours.shape[1]) < copies[:, None]).nonzero().T
        close = members[torch.stack([row, neighbours[row, rank]], dim=1)]

        # Few sets of data have such rows, and a look at some of the rows is far cheaper.
        everyone = torch.arange(len(members))
        between = _interpolated(points, neighbours, everyone[:: len(members) // _LOOK_ROWS + 1])
        between = members[_interpolated(points, neighbours, everyone) if len(between) else between]
        blended = _blended(own, members, between[:, 0]) & ~by_chance(between)
        found.append(NearCopies(close, between[blended]))
    return NearCopies(*map(torch.cat, zip(*found, strict=True)))


def _sketch(features: Tensor, present: Tensor) -> Tensor:
    """A view as a few numbers a row, with a total variance of 1 so that the views count alike."""
    if features.dtype == torch.int64:  # Tokens, taken as a bag of words.
        tokens = features >= 0
        distinct, index = features[tokens].unique(return_inverse=True)
        starts = tokens.sum(1).cumsum(0) - tokens.sum(1)
        points = functional.embedding_bag(index, _directions(len(distinct)), starts, mode="sum")
    else:
        points = _narrowed(features.flatten(1))
    points = points - points[present].mean(0)
    return points / points[present].square().sum(1).mean().sqrt().clamp(min=1e-12)


def _narrowed(values: Tensor) -> Tensor:
    if values.shape[1] <= SKETCH_WIDTH:
        return values.float()
    directions = _directions(values.shape[1])
    return torch.cat([piece.float() @ directions for piece in values.split(_STEP_ROWS)])


def _directions(width: int) -> Tensor:
    return torch.randn(width, SKETCH_WIDTH, generator=_fixed())


def _fixed() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _nearest(points: Tensor) -> tuple[Tensor, Tensor]:
    """The distances to each row's nearest other rows, rising, and their positions."""
    count = min(MOST_COPIES, len(points) // 2)
    norms, found = points.square().sum(1), []
    for rows in torch.arange(len(points)).split(_STEP_ROWS):
        squared = torch.addmm(norms, points[rows], points.T, alpha=-2)
        squared[torch.arange(len(rows)), rows] = torch.inf
        found.append(squared.topk(count, largest=False))
    squared, neighbours = map(torch.cat, zip(*found, strict=True))
    return (squared + norms[:, None]).clamp(min=1e-14).sqrt(), neighbours


def _count_copies(distances: Tensor, most: Tensor) -> Tensor:
    """How many of each row's neighbours lie before its last gap."""
    ranks = torch.arange(1, distances.shape[1])
    # Twice as many rows lie within 2^(1/d) times the radius. Look a few crowds away for that.
    near = (4 * (ranks + 1)).clamp(max=distances.shape[1] // 2)
    growth = (distances[:, 2 * near - 1] / distances[:, near - 1]).log2().median(0).values
    # A false crowd of k takes k rows with it, and a row has a try at every rank: hence the k².
    ratios = ((CHANCE / ranks**2) ** (growth / ranks)).clamp(max=WIDEST_RATIO)
    gaps = (distances[:, :-1] < ratios * distances[:, 1:]) & (ranks < most[:, None])
    # A small, remote region has a gap around it too. But its rows are no closer to one another
    # than a typical row is to the nearest that is no copy of it.
    spacing = distances.gather(1, (gaps * ranks).amax(1, keepdim=True)).median()
    return ((gaps & (distances[:, :-1] < spacing)) * ranks).amax(1)


def _interpolated(points: Tensor, neighbours: Tensor, tried: Tensor) -> Tensor:
    """Pairs of a row with neighbours on exactly opposite sides, and the nearer end of that line."""
    pairs = []
    for rows in tried.split(_LOOK_ROWS):
        spokes = functional.normalize(points[neighbours[rows]] - points[rows, None], dim=2)
        cosines = spokes[:, :_LINES_TRIED] @ spokes.mT
        along = cosines[torch.arange(len(rows)), cosines.amin(2).argmin(1)]
        sides = torch.stack([along > 1 - STRAIGHT, along < STRAIGHT - 1])
        # In a plane, or along a curve, three rows often line up by chance.
        inside = sides[1].any(1)
        inside[inside.clone()] = torch.linalg.matrix_rank(spokes[inside], rtol=_FLAT) > 2
        ends = (sides * torch.arange(sides.shape[2])).amax(2).amin(0)
        pairs.append(torch.stack([rows, neighbours[rows, ends]], dim=1)[inside])
    return torch.cat(pairs)


def _blended(views: list[Tensor], members: Tensor, rows: Tensor) -> Tensor:
    """Which `rows` have, in two features or more, a value that none of the other `members` has.

    Rows that differ in one feature alone, or in counts, lie on a line by chance.
    """
    own_values = torch.zeros(len(rows))
    for values in (view.flatten(1) for view in views if len(rows)):
        ordered, own = values[members].T.sort().values.contiguous(), values[rows].T.contiguous()
        first, end = (torch.searchsorted(ordered, own, right=end) for end in (False, True))
        own_values += (end - first == 1).sum(0)
    return own_values > 1


def _tied_by_chance(views: list[Tensor], members: Tensor, pairs: Tensor) -> Tensor:
    """Which pairs owe their gap to features with few values, such as categories.

    Rows that share their categories stand apart from the rest, and are no copies. So a pair with
    equal values must also agree better than any two rows would if the features were independent.
    """
    drawn = torch.randint(len(members), (2, _STEP_ROWS), generator=_fixed())
    tied, close = torch.zeros(2, len(pairs))
    for values in views:
        # Pixels, samples and tokens are never alike by chance.
        if values.dim() > 2 or not values.is_floating_point():
            return torch.zeros(len(pairs), dtype=torch.bool)
        first, second = values[members[drawn]]
        equal = (first == second).float().mean(0)
        for at in torch.arange(len(pairs)).split(_STEP_ROWS):
            apart = (values[pairs[at, 0]] - values[pairs[at, 1]]).abs()
            tied[at] += (apart == 0).float() @ tie_evidence(equal + 1 / len(members))
            close[at] += (apart / first.std(0)).where(apart > 0, 1).clamp(max=1).log().sum(1)
    return (tied < 0) & (tied + close > -2 * math.log(len(members)))
