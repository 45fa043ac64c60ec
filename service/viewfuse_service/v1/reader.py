"""From the JSON body of a request to a checked batch."""

import struct
from typing import Annotated, Any

import msgspec
import numpy as np
from pydantic import TypeAdapter, ValidationError

from viewfuse.artifact.manifest import ViewSpec
from viewfuse.errors import InputError
from viewfuse.inputs.batch import Batch
from viewfuse.inputs.decoder import Decoder
from viewfuse.inputs.vectors import LARGEST
from viewfuse_service import errors, json_text
from viewfuse_service.v1.schemas import Vector

_Features = list[Annotated[float, msgspec.Meta(ge=-LARGEST, le=LARGEST)]]


class _PlainBody(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    instances: list[dict[str, _Features | None]]


class _Body(msgspec.Struct):
    instances: list[dict[str, msgspec.Raw]]


_PLAIN_BODY = msgspec.json.Decoder(_PlainBody)
_BODY = msgspec.json.Decoder(_Body)
_FEATURES = msgspec.json.Decoder(_Features | None)
_VECTOR: TypeAdapter[list[float]] = TypeAdapter(Vector)
_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)
_EXPECTED = '{"instances": [{"<view>": …}, …]}'
_SPARE_VALUES = 1 << 16
_SPARE_PIXELS = 1 << 21


def is_plain(spec: ViewSpec) -> bool:
    return spec.kind == "vector" and not spec.categories


class InstanceReader:
    def __init__(self, decoder: Decoder, max_rows: int) -> None:
        self._decoder, self._max_rows = decoder, max_rows
        self._views = {spec.name: spec for spec in decoder.views}
        self.plain = all(map(is_plain, decoder.views))
        # Packing is several times quicker than numpy's reading of a list, and checks the width.
        self._packers = [
            (spec.name, spec.width, struct.Struct(f"{spec.width}d").pack, bytes(8 * spec.width))
            for spec in decoder.views
            if self.plain
        ]

    def read_plain(self, body: bytes) -> Batch | None:
        """The quick way, for a small and faultless body of numbers. None means: use `read`."""
        if not self.plain:
            return None
        try:
            instances = _PLAIN_BODY.decode(body).instances
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        rows = len(instances)
        if not 0 < rows <= self._max_rows:
            return None
        present = bytearray()
        columns: list[list[bytes]] = [[] for _ in self._packers]
        for instance in instances:
            seen = 0
            for column, (name, width, pack, blank) in zip(columns, self._packers, strict=True):
                values = instance.pop(name, None)
                present.append(values is not None)
                if values is None:
                    column.append(blank)
                elif len(values) == width:
                    column.append(pack(*values))
                    seen += 1
                else:
                    return None
            if instance or not seen:
                return None
        inputs = [np.frombuffer(b"".join(column)).reshape(rows, -1) for column in columns]
        return Batch(tuple(inputs), np.frombuffer(present, bool).reshape(rows, -1))

    def read(self, body: bytes) -> Batch:
        """Any body, or the error that says what is wrong with it. It suits a thread."""
        self._check_size(body)
        instances = json_text.split(body, _BODY, _EXPECTED, nan=b"1e999").instances
        if not instances:
            raise errors.no_rows()
        if len(instances) > self._max_rows:
            raise errors.too_many_rows(self._max_rows)
        for index, instance in enumerate(instances):
            for name in instance:
                if name not in self._views:
                    raise errors.unknown_view(f"instance {index}: ", name, self._views)
        decoded = {}
        for name, spec in self._views.items():
            texts = [instance.get(name) for instance in instances]
            values = _matrix(spec, texts) if is_plain(spec) else _values(spec, texts)
            decoded[name] = self._decoder.by_view[name](values)
        return self._decoder.assemble(decoded)

    def _check_size(self, body: bytes) -> None:
        """Refuse early what could only be wrong. The margins leave near misses their own errors."""
        commas = json_text.commas_by_depth(body)
        rows = int(commas[2]) + 1
        if rows > self._max_rows + _SPARE_VALUES:
            raise errors.too_many_rows(self._max_rows)
        views = self._views.values()
        expected = rows * sum(spec.width for spec in views)
        spare = _SPARE_PIXELS if any(spec.kind == "image" for spec in views) else _SPARE_VALUES
        keys = commas[1] + commas[3] - rows * len(views)
        if commas.sum() > 2 * expected + spare or keys > _SPARE_VALUES:
            widths = ", ".join(f"{spec.name} {spec.width}" for spec in views)
            raise InputError(
                f"the body holds {commas.sum() + 1:,} values, far too many for {rows:,} "
                f"instances with the widths {widths}",
                code="wrong_width",
            )


def _matrix(spec: ViewSpec, texts: list[msgspec.Raw | None]) -> Any:
    """Rows × width, in which a missing view is a row of NaN, as the decoder expects."""
    matrix = np.full((len(texts), spec.width), np.nan)
    for index, text in enumerate(texts):
        if text is None:
            continue
        try:
            values = _FEATURES.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError):
            values = _validate(_VECTOR, text, spec, index)
        if values is None:
            continue
        if len(values) != spec.width:
            raise InputError(
                f"instance {index}, view '{spec.name}': expected {spec.width} features, "
                f"got {len(values)}",
                code="wrong_width",
            )
        matrix[index] = values
    return matrix


def _values(spec: ViewSpec, texts: list[msgspec.Raw | None]) -> list[Any]:
    return [
        None if text is None else _validate(_ANYTHING, text, spec, index)
        for index, text in enumerate(texts)
    ]


def _validate(schema: TypeAdapter[Any], text: msgspec.Raw, spec: ViewSpec, index: int) -> Any:
    try:
        return schema.validate_json(bytes(text))
    except ValidationError as error:
        place = f"instance {index}, view '{spec.name}'"
        raise errors.from_pydantic(error, place, ", feature ") from None
