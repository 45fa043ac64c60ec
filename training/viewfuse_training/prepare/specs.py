"""Work out each view's spec from a sample of the training rows."""

import math

import numpy as np

from viewfuse.batch import Array
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.data.messages import listed
from viewfuse.errors import DataError, SettingsError
from viewfuse.progress import Progress
from viewfuse.schema.columns.number import LARGEST
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import VectorView
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.stems import describe_media
from viewfuse_training.prepare.dates import find_cycles
from viewfuse_training.prepare.gaps import count_categories, learnt_gaps
from viewfuse_training.prepare.sparse import sparse_scale

OUTER_SHARE = 0.02
"""A feature's bulk is its distinct values without this share at each end."""
EXTREME_RATIO = 10
"""A range this many times the bulk's would squeeze the bulk into a tenth of the scale."""
WIDE_RATIO = 1000
"""Deciles this far apart mark a feature that is read in powers of ten, such as a dose."""
FEWEST_DISTINCT = 5
"""With fewer distinct values, no bulk is left once both ends are dropped."""
_STEP_CELLS = 1 << 20


def infer_specs(
    sample: Dataset, settings: EncoderSettings
) -> tuple[list[ViewSpec], dict[str, bytes]]:
    """The specs, and the files that they name."""
    for name in settings.views:
        if name not in sample.views:
            raise SettingsError(
                f"an encoder is set for '{name}', and the views are {', '.join(sample.views)}"
            )
    specs, files = list[ViewSpec](), {}
    for position, (name, view) in enumerate(sample.views.items()):
        if view.kind == "vector":
            specs.append(_vector_spec(name, view, settings.views.get(name), sample))
        else:
            spec, own_files = describe_media(name, position, view, settings)
            specs.append(spec)
            files.update(own_files)
    return specs, files


def _vector_spec(name: str, view: ViewData, encoder: str | None, sample: Dataset) -> VectorView:
    shape = view.values.shape
    if len(shape) != 2 or not shape[1]:
        raise DataError(f"view '{name}': expected rows × features, got shape {shape}")
    step = max(_STEP_CELLS // shape[0], 1)
    blocks = [_summarise(view.values[:, at : at + step]) for at in range(0, shape[1], step)]
    fill, low, high, filled, nonzero, sizes = np.concatenate(blocks, axis=1)
    if not filled.any():
        raise DataError(
            f"view '{name}' has no finite value in {shape[0]:,} training rows; if those are a "
            "sample of more, raise sample_rows",
            code="no_views",
        )
    varies, (commonest, categories) = high > low, count_categories(view, sample.groups)
    fill[list(commonest)] = list(commonest.values())
    dates = view.dates
    sparse = None if commonest or dates or encoder else sparse_scale(nonzero, sizes, varies, filled)
    assert sample.labels is not None
    learnt = [] if sparse else learnt_gaps(np.isnan(view.values), varies, sample.labels)
    bulk, cycles = {}, {}
    for column in [] if sparse else np.flatnonzero(varies).tolist():
        values = _finite(view.values[:, column])
        if column not in commonest and (ends := _bulk(values)):
            bulk[column] = ends
        if column in dates:
            first, last = bulk.get(column, (low[column], high[column]))
            cycles[column] = find_cycles(values[~np.isnan(values)], last - first)
    return VectorView(
        name=name,
        width=shape[1],
        features=view.features,
        columns=view.columns,
        missing=view.missing,
        decimal=view.decimal,
        fill=fill.tolist(),
        low=low.tolist(),
        high=high.tolist(),
        bulk=bulk,
        unused=() if sparse else np.setdiff1d(np.flatnonzero(~varies), learnt).tolist(),
        sparse=sparse,
        learnt_gaps=learnt,
        cycles=cycles,
        encoder=encoder,
        **categories,
    )


def _finite(values: Array) -> Array:
    """Values that are too large become NaN. They are refused later, where their row is known."""
    values = np.asarray(values, dtype=np.float64)
    return np.where(np.abs(values) <= LARGEST, values, np.nan)


def _summarise(block: Array) -> Array:
    """Per column: the median, least and greatest value; the numbers of values, and of those that
    are not 0; and the mean size of the latter."""
    ordered = np.sort(_finite(block).T)  # NaN goes last.
    filled, sizes = (~np.isnan(ordered)).sum(1), np.nan_to_num(np.abs(ordered))
    places = np.stack([(filled - 1) // 2, filled // 2, 0 * filled, filled - 1], axis=1)
    below, above, low, high = np.nan_to_num(np.take_along_axis(ordered, places, 1)).T
    nonzero = np.count_nonzero(sizes, axis=1)
    return np.stack(
        [(below + above) / 2, low, high, filled, nonzero, sizes.sum(1) / nonzero.clip(1)]
    )


def _bulk(column: Array) -> tuple[float, float] | None:
    """The range to scale a feature by, where its whole range would squeeze most values together.

    For a feature that spans many powers of ten, that is its smallest tenth. For one with a few
    extreme values, such as −9999 for "no reading", it is all but the outermost distinct values.
    """
    distinct = np.unique(column[~np.isnan(column)])
    if len(distinct) < FEWEST_DISTINCT:
        return None
    sizes = np.sort(np.abs(distinct[distinct != 0]))
    small, large = (sizes[round(share * (len(sizes) - 1))] for share in (0.1, 0.9))
    if len(distinct) >= 4 * FEWEST_DISTINCT and large > WIDE_RATIO * small:
        return float(-small if distinct[0] < 0 else 0), float(small)
    outer = math.ceil(OUTER_SHARE * len(distinct))
    low, high = float(distinct[outer]), float(distinct[-1 - outer])
    return (low, high) if distinct[-1] - distinct[0] > EXTREME_RATIO * (high - low) else None


def report_scaling(spec: VectorView, view: ViewData, progress: Progress) -> None:
    """Say what the scaling does to a view, where that is more than dividing by its ranges."""
    if extreme := [column for column in spec.bulk if column not in spec.cycles]:
        progress.repaired(_extremes_note(spec, view, extreme))
    if spec.unused:
        names = listed(spec.features[c] if spec.features else c + 1 for c in spec.unused)
        progress.repaired(
            f"view '{spec.name}' has {len(spec.unused):,} of its {spec.width:,} features empty or "
            f"constant in training, so they have no effect on any answer: {names}"
        )
    if spec.learnt_gaps:
        names = listed(map(view.feature, spec.learnt_gaps))
        progress.note(f"view '{spec.name}' learns what an empty cell means in {names}")
    if spec.sparse:
        progress.note(f"view '{spec.name}' is sparse, and is scaled as word counts are")
    if spec.sparse and (unused := spec.width - len(spec.sparse.columns)):
        fewest = spec.sparse.fewest_rows
        rare = f", or set in fewer than {fewest} rows" if fewest > 1 else ""
        progress.repaired(
            f"view '{spec.name}' has {unused:,} of its {spec.width:,} features constant in "
            f"training{rare}, so they have no effect on any answer"
        )


def _extremes_note(spec: VectorView, view: ViewData, columns: list[int]) -> str:
    codes = {column: _code_for_no_value(_finite(view.values[:, column])) for column in columns}
    column = next((column for column in columns if codes[column]), columns[0])
    low, high = spec.bulk[column]
    ends = (spec.low or ())[column], (spec.high or ())[column]
    extreme = codes[column] or f"{max(ends, key=lambda end: abs(end - low)):g}"
    feature = repr(spec.features[column]) if spec.features else column
    advice = f". If that is a code for no value, pass --missing={extreme}" if codes[column] else ""
    return (
        f"view '{spec.name}' has extreme values in {len(columns):,} of its features, which are "
        f"compressed: feature {feature} reaches {extreme}, and is taken as a logarithm outside "
        f"{low:.4g} to {high:.4g}{advice}"
    )


def _code_for_no_value(column: Array) -> str | None:
    """In full, the one value that makes a column extreme, if it is whole or occurs repeatedly."""
    value = float(column[np.nanargmax(np.abs(column - np.nanmedian(column)))])
    others = column[column != value]
    if _bulk(others) or not (value.is_integer() or len(column) - len(others) > 1):
        return None
    return repr(value).removesuffix(".0")
