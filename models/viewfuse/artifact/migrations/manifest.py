"""The manifests of formats 1 and 2, and the descriptions of their views that a store holds."""

from collections.abc import Mapping
from typing import Any

_OWN_FIELDS = {
    "vector": {"fill", "low", "high", "bulk", "unused", "sparse", "decimal"},
    "image": {"image_shape"},
    "text": {"tokenizer", "pooling"},
}


def migrate_manifest(fields: Mapping[str, Any]) -> dict[str, Any]:
    if fields.get("format") not in (1, 2):
        return dict(fields)
    views = [migrate_view(view) for view in fields["views"]]
    return {**fields, "views": views, "graph_takes_gaps": False}


def migrate_view(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Every view had the fields of all kinds, and a column was a number or a category."""
    if "categories" not in fields:
        return dict(fields)
    others = {"categories"}.union(*_OWN_FIELDS.values()) - _OWN_FIELDS[fields["kind"]]
    view = {name: value for name, value in fields.items() if name not in others}
    if categories := fields["categories"]:
        view["columns"] = {p: {"kind": "category", "values": v} for p, v in categories.items()}
    if fields["kind"] == "image":  # A store's description lacks the shape, and has no use for it.
        view.setdefault("image_shape", (1, fields["width"], 1))
    return view
