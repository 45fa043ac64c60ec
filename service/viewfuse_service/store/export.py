"""The stored rows of a model, as a table that `train`, `update` and `evaluate` read."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
from pydantic import TypeAdapter
from sqlalchemy import Connection, Double, case, cast, false, func, or_, select

from viewfuse.artifact.migrations.manifest import migrate_view
from viewfuse.data.apply.signals import SIGNAL
from viewfuse.data.names import CHANCE_KEPT, RANDOM_DRAW, TRAFFIC_WEIGHT
from viewfuse.errors import DataError
from viewfuse.schema.cells import cell_text
from viewfuse.schema.record import Label
from viewfuse.schema.views import AnyView
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import VectorView
from viewfuse_service.store import labels, quality
from viewfuse_service.store.captured import read_instance
from viewfuse_service.store.schema import LABELLED, rows, versions

REPLAYED_ROWS = 100_000

_CHUNK_BYTES = 32 << 20
_VIEWS = TypeAdapter(tuple[AnyView, ...])
_CELL_TYPES = {"string": pa.string(), "binary": pa.binary()}
_KEYS = {"id": pa.string(), RANDOM_DRAW: pa.bool_(), CHANCE_KEPT: pa.float64()}


@dataclass(frozen=True)
class _Version:
    views: tuple[ViewSpec, ...]
    classes: Sequence[Label]


class StoredRows:
    """Columns are matched by name, so rows of versions with other views fit in one table.

    With `lists`, a view whose features have no names is one column with a list in each cell.
    The rows are those labelled `since` a time, or with None the latest of all, with no labels.
    """

    def __init__(
        self, connection: Connection, model: str, since: float | None, *, lists: bool
    ) -> None:
        self._connection, self._lists = connection, lists
        self._own, self._labelled = [rows.c.model == model], since is not None
        if since is None:
            latest = select(rows.c.number).where(*self._own).order_by(rows.c.number.desc())
            first = connection.scalar(latest.offset(REPLAYED_ROWS - 1).limit(1))
            self._own.append(rows.c.number >= (first or 0))
        else:
            self._own += [LABELLED, rows.c.labelled_at >= since]
        described = select(versions.c.version, versions.c.description)
        found = connection.execute(described.where(versions.c.model == model)).all()
        if not found:
            models = ", ".join(connection.scalars(select(versions.c.model).distinct())) or "none"
            raise DataError(
                f"the store has no rows of a model {model!r}: it has those of {models}. "
                "Name one of them, with --model for compare and promote"
            )
        used = set(connection.scalars(select(rows.c.version).where(*self._own).distinct()))
        if not used:
            when = " since then" if since else ""
            done = f"labelled{when}" if self._labelled else "kept"
            raise DataError(f"no row of {model!r} has been {done}", code="no_rows")
        self._versions = {name: _parse(text) for name, text in found if name in used}
        self._drawn: Any = false()
        self._weight: Any = 1 / rows.c.chance
        if self._labelled:
            draws = [quality.random_draw(connection, model, version) for version in used]
            best = [quality.traffic(connection, model, version) for version in used]
            self._drawn = func.coalesce(or_(*(own.condition for own in draws)), false())
            weights = [
                (own.condition, case((rows.c.flagged, own.weights[True]), else_=own.weights[False]))
                for own in best
            ]
            alike = all(own.counts == draw.counts for own, draw in zip(best, draws, strict=True))
            self._weight = None if alike else case(*weights, else_=0.0)
        self._own.append(rows.c.version.in_(used))
        self.schema = self._schema()

    def chunks(self) -> Iterator[pa.Table]:
        query = select(rows, self._drawn.label("drawn"), cast(self._weight, Double).label("weight"))
        query = query.where(*self._own).order_by(
            rows.c.labelled_at if self._labelled else rows.c.number, rows.c.number
        )
        as_text = not self._labelled or self.schema.field("label").type == pa.string()
        records, size = [], 0
        for row in self._connection.execute(query.execution_options(yield_per=64)):
            record = {
                "id": str(msgspec.json.decode(row.prediction)["id"]),
                "label": row.label if as_text else self._typed(row.label),
                RANDOM_DRAW: bool(row.drawn),
                CHANCE_KEPT: row.chance,
                TRAFFIC_WEIGHT: row.weight,
            }
            instance = read_instance(row.instance)
            for spec in self._versions[row.version].views:
                if spec.name in instance:
                    record |= self._cells(spec, instance[spec.name])
            records.append(record)
            size += row.size
            if size > _CHUNK_BYTES:
                yield pa.Table.from_pylist(records, self.schema)
                records, size = [], 0
        if records:
            yield pa.Table.from_pylist(records, self.schema)

    def _schema(self) -> pa.Schema:
        names = self._connection.scalars(
            select(rows.c.label).where(*self._own, LABELLED).distinct()
        ).all()
        kinds = {type(labels.typed(n, v.classes)) for n in names for v in self._versions.values()}
        label = {int: pa.int64(), bool: pa.bool_()}.get(kinds.pop()) if len(kinds) == 1 else None
        types = {"id": pa.string(), "label": label or pa.string()} | _KEYS
        types |= {} if self._weight is None else {TRAFFIC_WEIGHT: pa.float64()}
        if not self._labelled:
            del types["label"], types[RANDOM_DRAW]
        for version in self._versions.values():
            for spec in version.views:
                for name, kind in self._columns(spec).items():
                    if types.setdefault(name, kind) != kind:
                        raise DataError(
                            f"the column {name!r} has another type in another version of the "
                            "model: take the later rows alone, with --since"
                        )
        return pa.schema(types)

    def _typed(self, label: str) -> Label:
        return labels.typed(label, next(iter(self._versions.values())).classes)

    def _columns(self, spec: ViewSpec) -> dict[str, pa.DataType]:
        if not isinstance(spec, VectorView):
            lists = SIGNAL if self._lists else pa.string()
            return {_media_column(spec): _CELL_TYPES.get(spec.cell_type, lists)}
        if self._is_list(spec):
            return {spec.name: pa.list_(pa.float64())}
        return {
            name: pa.string() if position in spec.columns else pa.float64()
            for position, name in enumerate(spec.column_names)
        }

    def _cells(self, spec: ViewSpec, value: Any) -> dict[str, Any]:
        if not isinstance(spec, VectorView):
            if spec.cell_type == "lists" and not self._lists:
                value = msgspec.json.encode(value).decode()
            cell = base64.b64decode(value["b64"]) if spec.cell_type == "binary" else value
            return {_media_column(spec): cell}
        cells = list(value.values() if isinstance(value, Mapping) else value)
        for position in spec.columns:
            cells[position] = cell_text(cells[position])
        return (
            {spec.name: cells}
            if self._is_list(spec)
            else dict(zip(spec.column_names, cells, strict=True))
        )

    def _is_list(self, spec: ViewSpec) -> bool:
        return self._lists and not spec.features and spec.is_plain


def _media_column(spec: ViewSpec) -> str:
    """Training takes a column of text for a view only if it is named as view.feature."""
    return (
        spec.name if "." in spec.name or spec.cell_type == "lists" else f"{spec.name}.{spec.kind}"
    )


def _parse(description: str) -> _Version:
    fields = msgspec.json.decode(description)
    return _Version(_VIEWS.validate_python(map(migrate_view, fields["views"])), fields["classes"])
