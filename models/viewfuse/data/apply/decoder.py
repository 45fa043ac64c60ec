"""Turn what a caller gives into a checked `Batch`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import ColumnRoles, ViewSpec
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.frames import as_rows, check_row_order
from viewfuse.errors import InputError
from viewfuse.schema.vectors import decode_vectors

ViewDecoder = Callable[..., tuple[Array, Array]]
"""From one value per row (None where missing) to the graph input and the rows that are present."""


class Decoder:
    """Checks and decodes the views of one model. `files` holds its tokenizers, by role."""

    def __init__(
        self,
        views: Sequence[ViewSpec],
        files: Mapping[str, bytes],
        columns: ColumnRoles | None = None,
    ) -> None:
        self.views = tuple(views)
        self.files = dict(files)
        self.columns = columns or ColumnRoles()
        self.by_view = {spec.name: _view_decoder(spec, files) for spec in views}

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.views, self.files, self.columns)

    def from_views(self, views: Mapping[str, Any]) -> Batch:
        """A batch from one array or list per view. A view that is left out or None is missing."""
        if not isinstance(views, Mapping):
            raise InputError(
                f"expected a dict of views ({self._names}), got {type(views).__name__}",
                code="wrong_type",
            )
        self._check_names(views, "")
        check_row_order(views)
        decoded = {
            spec.name: self.by_view[spec.name](as_rows(spec.name, views[spec.name], spec.features))
            for spec in self.views
            if views.get(spec.name) is not None
        }
        return self.assemble(decoded)

    def from_instances(self, instances: Sequence[Mapping[str, Any]]) -> Batch:
        """A batch from one dict of views per row, as in an HTTP request."""
        for index, instance in enumerate(instances):
            self._check_names(instance, f"instance {index}: ")
        return self.from_views(
            {name: [instance.get(name) for instance in instances] for name in self.by_view}
        )

    def assemble(self, decoded: Mapping[str, tuple[Array, Array]]) -> Batch:
        """A batch from the results of `by_view`, checked for equal lengths and empty rows."""
        lengths = {name: len(present) for name, (_, present) in decoded.items()}
        if not lengths:
            raise InputError(f"no view is given: expected any of {self._names}", code="no_views")
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"'{name}' has {length}" for name, length in lengths.items())
            raise InputError(f"views differ in their number of rows: {counts}", code="unequal_rows")
        rows = next(iter(lengths.values()))
        inputs, present = [], np.zeros((rows, len(self.views)), dtype=bool)
        for position, spec in enumerate(self.views):
            if spec.name in decoded:
                values, present[:, position] = decoded[spec.name]
            else:
                values = np.zeros((rows, *spec.shape), dtype=spec.dtype)
            inputs.append(values)
        seen = present.any(axis=1)
        if not seen.all():
            raise self.no_view(int(seen.argmin()))
        return Batch(tuple(inputs), present)

    def no_view(self, index: int) -> InputError:
        return InputError(
            f"instance {index} has no view: expected any of {self._names}", code="no_views"
        )

    @property
    def _names(self) -> str:
        return ", ".join(self.by_view)

    def _check_names(self, names: Iterable[str], place: str) -> None:
        for name in names:
            if name not in self.by_view:
                raise InputError(
                    f"{place}unknown view {str(name)[:60]!r}: expected any of {self._names}",
                    code="unknown_view",
                )


def _view_decoder(spec: ViewSpec, files: Mapping[str, bytes]) -> ViewDecoder:
    # Pillow and tokenizers cost start-up time and memory, so only models that need them load them.
    if spec.kind == "image":
        from viewfuse.images import decode_images

        return partial(decode_images, spec)
    if spec.encoder == "tfidf":
        from viewfuse.schema.terms import decode_terms

        return partial(decode_terms, spec)
    if spec.kind == "text":
        from viewfuse.schema.tokens import TextDecoder

        return TextDecoder(spec, files[spec.tokenizer or ""])
    return partial(decode_vectors, spec)
