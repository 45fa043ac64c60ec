"""Headers of two rows: views above, and their features below."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from viewfuse.data.names import is_key_name
from viewfuse.schema.numerals import EMPTY_WORDS, looks_numeric

_VIEW_WORDS = 3  # A longer cell is a title or a remark.
_PAIR = re.compile(r"""\((['"])(.*?)\1, (['"]?)(.*?)\3\)""")


def join_levels(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    """Names of the form view.feature. The labels, ids and the like belong to no view."""
    uses = Counter(lower)
    return [
        name
        if not view or (is_key_name(name) and uses[name] == 1)
        else f"{view.replace('.', '_')}.{name}"
        if name
        else view
        for view, name in zip(_unmerged(upper, lower), lower, strict=True)
    ]


def flat_names(names: Sequence[str]) -> list[str]:
    """pandas stores the two levels in Parquet and Feather as text, such as ('audio', 'low')."""
    pairs = [(m[2], m[4]) if (m := _PAIR.fullmatch(name)) else (name, "") for name in names]
    return join_levels([view for view, _ in pairs], [name for _, name in pairs])


def are_levels(upper: Sequence[str], lower: Sequence[str]) -> bool:
    """Whether the upper row gathers the lower row's names, as neither a title nor a header does."""
    if len(upper) != len(lower):
        return False
    spans = defaultdict[str, list[str]](list)
    for view, name in zip(_unmerged(upper, lower), lower, strict=True):
        spans[view] += [name] if name else []
    spans.pop("", None)
    views = [own for names in spans.values() if (own := [n for n in names if not is_key_name(n)])]
    if max(map(len, views), default=0) < 2 or not all(map(_are_features, views)):
        return False
    if any(view and not name for view, name in zip(upper, lower, strict=True) if is_key_name(view)):
        return True  # Without the upper row, the ids or labels would have no name.
    if len(spans) < 2 or any(map(_is_prose, spans)):
        return False
    if len(spans) < sum(map(bool, upper)):
        return True  # Each view's name is repeated, as pandas writes it.
    # Merged cells leave gaps, as a title does. A title starts at the margin or above the ids.
    astray = any(n and is_key_name(n[0]) and not all(map(is_key_name, n)) for n in spans.values())
    margin = bool(upper[0] and upper[1]) and not is_key_name(lower[0])
    return not (astray or margin or 2 * sum("." in name for name in lower) > len(lower))


def _unmerged(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    """A merged cell has its text in its first column alone."""
    views, view = [], ""
    for above, name in zip(upper, lower, strict=True):
        view = above or view
        views.append(view if name else above)
        view = view if name else ""
    return views


def _are_features(names: list[str]) -> bool:
    words = not any(looks_numeric(name) or name.lower() in EMPTY_WORDS for name in names)
    numbered = len(names) > 1 and names == [str(number) for number in range(len(names))]
    return numbered or (words and len(set(names)) == len(names))


def _is_prose(cell: str) -> bool:
    return len(cell.split()) > _VIEW_WORDS or ":" in cell or not re.search(r"[^\W\d]", cell)
