"""Scale raw vectors so that their units do not matter."""

from collections.abc import Sequence
from itertools import accumulate, count

import numpy as np
import torch
from torch import Tensor, nn

from viewfuse.schema.columns.category import UNKNOWN
from viewfuse.schema.scaling import SparseScale
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.prepare.categories import EMPTY, Levels
from viewfuse_training.prepare.dates import Calendar

LIMIT = 1e4
"""Scaled values stop here: far enough to look strange, and near enough to square in float32."""
LOG_RATE = 4.0
"""An excess d beyond the bulk becomes log(1 + 4d) / 4, so that 1,000 bulks count as two."""
LENGTH_WEIGHT = 0.25
"""Of a sparse row's log length beside its direction. Ordinary lengths then hardly move a row,
while a wrong unit or dense noise moves it as far as other words would."""


class Scaler(nn.Module):
    """x ↦ (x − low) / (high − low), with each category spread over columns of 0 and 1.

    The subtraction is in float64, since float32 has no digits left for a feature offset by 1e6.
    A feature with extreme values is compressed: linear in its bulk, and a logarithm outside it.
    An unused feature is always 0. Several views can be scaled in one pass, side by side.

    A view's features are its numbers, its categories, a 0 or 1 for each column whose emptiness is
    learnt, and its dates' `Calendar`. Its gaps are one mark for each column's being empty, and
    one for each category's being unknown. An empty number or date takes its `fill`.
    """

    low: Tensor
    gain: Tensor
    log_gain: Tensor
    fill: Tensor
    coded: Tensor
    picks: Tensor
    codes: Tensor
    gap_picks: Tensor

    def __init__(self, *specs: VectorView) -> None:
        super().__init__()
        *firsts, width = accumulate((spec.width for spec in specs), initial=0)
        placed = list(zip(specs, firsts, strict=True))
        coded = [first + column for spec, first in placed for column in spec.categories]
        dates = [
            (first + c, *_range(spec, c), spec.cycles[c])
            for spec, first in placed
            for c in spec.cycles
        ]
        self.specs, self.levels = specs, Levels(specs) if coded else None
        self.calendar = Calendar(dates) if dates else None
        dated = self.calendar.columns if self.calendar else []
        # Features are picked from the numbers, levels, marks of emptiness and calendar, joined.
        sources, levels = [*range(width), *coded, *range(width), *dated], count(width)
        picks, gap_picks, self.widths, self.gap_widths = [], [], list[int](), list[int]()
        for spec, first in placed:
            own = [(first + column, -1) for column in number_columns(spec)]
            gaps = [*range(first, first + spec.width)]
            for column, known in spec.categories.items():
                gaps.append(next(levels))
                learnt = set(range(len(known))).difference(spec.rare.get(column, ()))
                own += [(gaps[-1], code) for code in sorted(learnt)]
            own += [(width + len(coded) + first + column, -1) for column in spec.learnt_gaps]
            calendar = enumerate(dated, 2 * width + len(coded))
            own += [(place, -1) for place, column in calendar if column - first in spec.cycles]
            picks += own
            gap_picks += gaps
            self.widths.append(len(own))
            self.gap_widths.append(len(gaps))
        places, codes = torch.tensor(picks).T.contiguous()
        self.columns = torch.tensor(sources)[places]
        """The column that each feature is made from."""
        low, gain, log_gain, fill = map(torch.cat, zip(*map(_coefficients, specs), strict=True))
        self.has_extremes = bool(log_gain.any())
        self.plain = places.tolist() == list(range(width))
        self.register_buffer("low", low)
        self.register_buffer("gain", gain)
        self.register_buffer("log_gain", log_gain)
        self.register_buffer("fill", fill)
        self.register_buffer("coded", torch.tensor(coded, dtype=torch.int64))
        self.register_buffer("picks", places)
        self.register_buffer("codes", codes.float())
        self.register_buffer("gap_picks", torch.tensor(gap_picks))

    def forward(self, raw: Tensor) -> Tensor:
        return self.read(raw)[0]

    def read(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and the gaps as floats."""
        empty = raw.isnan()
        raw, gaps = torch.where(empty, self.fill, raw), empty.float()
        scaled, others = ((raw - self.low) * self.gain).float(), [gaps]
        if self.levels:
            levels, unknown = self.levels(scaled.index_select(1, self.coded))
            others = [levels, gaps]
            gaps = torch.cat([gaps, unknown], 1).index_select(1, self.gap_picks)
        if self.has_extremes:
            scaled = torch.where(self.log_gain > 0, _compressed(scaled) * self.log_gain, scaled)
        scaled = scaled.clamp(-LIMIT, LIMIT)
        if self.plain:
            return scaled, gaps
        others += self.calendar(raw) if self.calendar else []
        picked = torch.cat([scaled, *others], 1).index_select(1, self.picks)
        if self.levels:
            picked = torch.where(self.codes < 0, picked, (picked == self.codes).float())
        return picked, gaps

    def unmeasured(self) -> Tensor:
        """Of one view: marks the gaps that are not learnt. An empty category counts as unknown."""
        spec = self.specs[0]
        marks = torch.ones(self.gap_widths[0], dtype=torch.bool)
        marks[[*spec.categories, *spec.learnt_gaps, *spec.unused]] = False
        marks[spec.width :] = torch.tensor([c not in spec.unused for c in spec.categories]).bool()
        return marks

    def with_gaps(self, features: Tensor, gaps: Tensor) -> Tensor:
        """Of one view: `features`, had their rows had these `unmeasured` gaps too."""
        spec = self.specs[0]
        raw, places = torch.full((1, spec.width), torch.nan).double(), torch.arange(spec.width)
        raw[:, self.coded] = UNKNOWN
        places[self.coded] = torch.arange(spec.width, self.gap_widths[0])
        return torch.where(gaps[:, places[self.columns]], self(raw).to(features), features)


class SparseScaler(nn.Module):
    """x ↦ (u / ‖u‖, w·log(1 + ‖u‖)), where u is the signed root of each used column × its gain.

    By its range, a word seen once would count as much as the commonest, and by the plain distance
    a text would be nearest to the shortest texts. The direction of the roots compares texts by
    their words, and the last feature keeps what the length can tell. An empty cell is a gap, and
    reads as 0. The methods are those of `Scaler`.
    """

    columns: Tensor
    gains: Tensor

    def __init__(self, scale: SparseScale) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(scale.columns))
        self.register_buffer("gains", torch.tensor(scale.gains, dtype=torch.float64))

    def forward(self, raw: Tensor) -> Tensor:
        return self.read(raw)[0]

    def read(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        scaled = (raw.index_select(1, self.columns) * self.gains).float()
        empty = scaled.isnan()
        scaled = scaled.masked_fill(empty, 0).clamp(-(LIMIT**2), LIMIT**2)
        return _direction_and_length(scaled / (scaled.abs() + 1e-20).sqrt()), empty.float()

    def unmeasured(self) -> Tensor:
        return torch.ones_like(self.columns, dtype=torch.bool)

    def with_gaps(self, features: Tensor, gaps: Tensor) -> Tensor:
        roots = features[:, :-1] * (features[:, -1:] / LENGTH_WEIGHT).expm1()
        return _direction_and_length(roots.masked_fill_(gaps, 0))


VectorStem = Scaler | SparseScaler


def vector_stem(spec: VectorView) -> VectorStem:
    return SparseScaler(spec.sparse) if spec.sparse else Scaler(spec)


def gap_places(views: Sequence[ViewSpec]) -> dict[int, tuple[VectorStem, slice]]:
    """For each vector among `views`, its stem, and where its gaps are in `Rows.gaps`."""
    places, start = {}, 0
    for view, spec in enumerate(views):
        if isinstance(spec, VectorView):
            stem = vector_stem(spec)
            places[view] = stem, slice(start, start := start + len(stem.unmeasured()))
    return places


def number_columns(spec: VectorView) -> list[int]:
    """The columns behind a dense view's first features."""
    others = {*spec.categories, *spec.cycles}
    return [column for column in range(spec.width) if column not in others]


def _range(spec: VectorView, column: int) -> tuple[float, float]:
    return spec.bulk.get(column) or ((spec.low or ())[column], (spec.high or ())[column])


def _direction_and_length(roots: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(roots, dim=1, keepdim=True)
    return torch.cat([roots / (length + 1e-10), LENGTH_WEIGHT * (length + 1).log()], dim=1)


def _coefficients(spec: VectorView) -> tuple[Tensor, ...]:
    """Each column's offset and gain, its gain after compression (0 without that), and its fill."""
    low, high = np.array(spec.low), np.array(spec.high)
    for column, ends in spec.bulk.items():
        low[column], high[column] = ends
    # Format 1 lists no column as unused, and gives a constant one the scale of its value.
    gain = 1 / np.where(high - low > 1e-30, high - low, np.maximum(np.abs(low), 1))
    text = list(spec.categories)
    low[text], gain[text] = 0, 1
    first, last = _compressed(torch.tensor((np.array([spec.low, spec.high]) - low) * gain))
    marks = torch.tensor([column in spec.bulk for column in range(spec.width)])
    gain[list(spec.unused)] = 0
    fill = np.array(spec.fill or low)
    fill[text] = EMPTY
    log_gain = torch.where(marks, 1 / (last - first), 0).float()
    return torch.tensor(low), torch.tensor(gain), log_gain, torch.tensor(fill)


def _compressed(values: Tensor) -> Tensor:
    inside = values.clamp(0, 1)
    # The clamp only keeps float32 finite.
    outside = (values - inside).clamp(-1e10, 1e10)
    return inside + outside.sign() * (LOG_RATE * outside.abs() + 1).log() / LOG_RATE
