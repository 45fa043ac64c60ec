"""Work out each view's spec from a sample of the training rows."""

import warnings

import numpy as np

from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.errors import DataError, SettingsError
from viewfuse.manifest import ViewSpec
from viewfuse.vectors import LARGEST
from viewfuse_training.encoders.settings import EncoderSettings
from viewfuse_training.encoders.stems import describe_media


def describe(sample: Dataset, settings: EncoderSettings) -> tuple[list[ViewSpec], dict[str, bytes]]:
    """The specs, and the files that they name."""
    for name in settings.views:
        if name not in sample.views:
            raise SettingsError(
                f"an encoder is set for '{name}', and the views are {', '.join(sample.views)}"
            )
    specs, files = [], {}
    for position, (name, view) in enumerate(sample.views.items()):
        if view.kind == "vector":
            specs.append(_describe_vector(name, view, settings.views.get(name)))
        else:
            spec, own_files = describe_media(name, position, view, settings)
            specs.append(spec)
            files.update(own_files)
    return specs, files


def _describe_vector(name: str, view: ViewData, encoder: str | None) -> ViewSpec:
    values = np.asarray(view.values, dtype=np.float64)
    if values.ndim != 2 or not values.shape[1]:
        raise DataError(f"view '{name}': expected rows × features, got shape {values.shape}")
    # Values that are too large are refused later, where their row is known.
    values = np.where(np.abs(values) <= LARGEST, values, np.nan)
    if np.isnan(values).all():
        raise DataError(f"view '{name}' has no finite value in any training row", code="no_views")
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
        encoder=encoder,
    )
