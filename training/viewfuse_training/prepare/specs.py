"""Work out each view's spec from a sample of the training rows."""

import math
import warnings

import numpy as np

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.errors import DataError, SettingsError
from viewfuse.inputs.batch import Array
from viewfuse.inputs.vectors import LARGEST
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.stems import describe_media

OUTER_SHARE = 0.02
"""A feature's bulk is its distinct values without this share at each end."""
EXTREME_RATIO = 10
"""A range this many times the bulk's would squeeze the bulk into a tenth of the scale."""
WIDE_RATIO = 1000
"""Deciles this far apart mark a feature that is read in powers of ten, such as a dose."""
FEWEST_DISTINCT = 5
"""With fewer distinct values, no bulk is left once both ends are dropped."""


def infer_specs(
    sample: Dataset, settings: EncoderSettings
) -> tuple[list[ViewSpec], dict[str, bytes]]:
    """The specs, and the files that they name."""
    for name in settings.views:
        if name not in sample.views:
            raise SettingsError(
                f"an encoder is set for '{name}', and the views are {', '.join(sample.views)}"
            )
    specs, files = [], {}
    for position, (name, view) in enumerate(sample.views.items()):
        if view.kind == "vector":
            specs.append(_vector_spec(name, view, settings.views.get(name)))
        else:
            spec, own_files = describe_media(name, position, view, settings)
            specs.append(spec)
            files.update(own_files)
    return specs, files


def _vector_spec(name: str, view: ViewData, encoder: str | None) -> ViewSpec:
    values = np.asarray(view.values, dtype=np.float64)
    if values.ndim != 2 or not values.shape[1]:
        raise DataError(f"view '{name}': expected rows × features, got shape {values.shape}")
    # Values that are too large are refused later, where their row is known.
    values = np.where(np.abs(values) <= LARGEST, values, np.nan)
    if np.isnan(values).all():
        raise DataError(
            f"view '{name}' has no finite value in {len(values):,} training rows; if those are a "
            "sample of more, raise sample_rows",
            code="no_views",
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A column may be empty throughout.
        fill, low, high = (
            np.nan_to_num(summary(values, axis=0))
            for summary in (np.nanmedian, np.nanmin, np.nanmax)
        )
    for column in view.categories:
        codes = values[:, column]
        fill[column] = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=1).argmax()
    return ViewSpec(
        name=name,
        width=values.shape[1],
        features=view.features,
        categories=view.categories,
        fill=fill.tolist(),
        low=low.tolist(),
        high=high.tolist(),
        bulk={
            column: ends
            for column in range(values.shape[1])
            if column not in view.categories and (ends := _bulk(values[:, column]))
        },
        encoder=encoder,
    )


def _bulk(column: Array) -> tuple[float, float] | None:
    """The range to scale a feature by, where its whole range would squeeze most values together.

    For a feature that spans many powers of ten, that is its smallest tenth. For one with a few
    extreme values, such as −9999 for "no reading", it is all but the outermost distinct values.
    """
    distinct = np.unique(column[~np.isnan(column)])
    if len(distinct) < FEWEST_DISTINCT:
        return None
    small, large = np.quantile(np.abs(distinct[distinct != 0]), [0.1, 0.9], method="nearest")
    if len(distinct) >= 4 * FEWEST_DISTINCT and large > WIDE_RATIO * small:
        return float(-small if distinct[0] < 0 else 0), float(small)
    outer = math.ceil(OUTER_SHARE * len(distinct))
    low, high = float(distinct[outer]), float(distinct[-1 - outer])
    return (low, high) if distinct[-1] - distinct[0] > EXTREME_RATIO * (high - low) else None


def extremes_note(spec: ViewSpec) -> str:
    column, (low, high) = next(iter(spec.bulk.items()))
    ends = (spec.low or ())[column], (spec.high or ())[column]
    extreme = max(ends, key=lambda end: abs(end - low))
    feature = repr(spec.features[column]) if spec.features else column
    return (
        f"view '{spec.name}' has extreme values in {len(spec.bulk):,} of its features, which are "
        f"compressed: feature {feature} reaches {extreme:g}, and is taken as a logarithm outside "
        f"{low:.4g} to {high:.4g}. If that is a code for no value, pass --missing={extreme:g}"
    )
