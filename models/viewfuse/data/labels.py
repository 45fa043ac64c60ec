"""Labels as booleans, whole numbers or as text, and their places among a model's classes."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import DataError
from viewfuse.schema.cells import cell_text, plain_array
from viewfuse.schema.numerals import TRUTH_WORDS
from viewfuse.schema.record import Label
from viewfuse.schema.spelling import match_spellings

# A leading zero marks a code, such as 007, whose spelling must come back as it was.
_WHOLE = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})(\.0*)?")
_SAVETXT = re.compile(r"[+-]?[0-9](\.[0-9]+)?[eE][+-][01][0-9]")


def normalise_labels(values: Any) -> Array:
    """One label per row: bool or int64 if all are such, else str. Missing ones are refused."""
    labels = np.array(values, object) if isinstance(values, list | tuple) else plain_array(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise DataError(f"expected one label per row, got an array of shape {labels.shape}")
    if labels.dtype.kind == "i" or (labels.dtype.kind in "uf" and _all_whole(labels)):
        return labels.astype(np.int64)
    texts = [cell_text(label) for label in labels.tolist()]
    if None in texts:
        raise DataError(
            f"row {texts.index(None) + 1} has no label ({texts.count(None):,} in all have none)",
            code="missing_label",
        )
    if all(str(text).lower() in TRUTH_WORDS for text in set(texts)):
        return np.array([str(text).lower() == "true" for text in texts], dtype=bool)
    numbers = {text: whole_number(text or "") for text in set(texts)}
    if None in numbers.values():
        return np.array(texts, dtype=str)
    return np.array([numbers[text] for text in texts], dtype=np.int64)


def class_positions(labels: Any, classes: Sequence[Label]) -> Array:
    """Each label's position in `classes`, or -1.

    An exact match wins. Failing that, 7, "7" and 7.0 are one class, as are "Wren" and "wren ",
    provided that only one class is spelled so.
    """
    values = np.asarray(labels)
    distinct, inverse = np.unique(
        values.astype(str) if values.dtype == object else values, return_inverse=True
    )
    found = match_spellings([str(label) for label in distinct.tolist()], list(map(str, classes)))
    return np.array(found, dtype=np.int64)[inverse]


def whole_number(text: str) -> int | None:
    """The number that text such as "7", "7.0" or "7.000e+00" stands for."""
    if _WHOLE.fullmatch(text) or _SAVETXT.fullmatch(text):
        number = Decimal(text)
        return int(number) if number == int(number) and abs(number) < 2**63 else None
    return None


def _all_whole(values: Array) -> bool:
    return bool(np.all((values == np.round(values)) & (np.abs(values) < 2.0**63)))
