"""Write predictions as JSON Lines, CSV or Parquet."""

import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import orjson

from viewfuse.batch import Array
from viewfuse.data.messages import shown
from viewfuse.data.read.detect import form_of
from viewfuse.errors import DataError, SettingsError
from viewfuse.predictions import ROW_FIELDS, VARIANCE_PARTS, VIEW_FIELDS, Predictions

Answers = Iterable[tuple[Predictions, Array | None]]
"""Chunks of predictions, each with its ids."""

Writer = Callable[[Answers, IO[bytes]], None]

_NEGATIVE = r"-[0-9]+(\.[0-9]+)?\Z"  # It starts as a formula does, but is safe.


def write_json_lines(answers: Answers, file: IO[bytes]) -> None:
    for predictions, ids in answers:
        records = predictions.to_records()
        if ids is not None:
            records = [{"id": own} | r for own, r in zip(ids.tolist(), records, strict=True)]
        file.write(b"".join(orjson.dumps(r, option=orjson.OPT_APPEND_NEWLINE) for r in records))


def write_csv(answers: Answers, file: IO[bytes], delimiter: str = ",") -> None:
    import pyarrow as pa
    import pyarrow.csv

    for index, (predictions, ids) in enumerate(answers):
        columns = _columns(predictions, ids, as_text)
        columns["prediction_set"] = [orjson.dumps(s).decode() for s in _sets(predictions)]
        names = [orjson.dumps(row).decode() if row else None for row in predictions.filled]
        columns["filled"] = pa.array(names, pa.string())
        options = pyarrow.csv.WriteOptions(include_header=index == 0, delimiter=delimiter)
        pyarrow.csv.write_csv(pa.table(columns), file, options)


def write_parquet(answers: Answers, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    writer = None
    try:
        for predictions, ids in answers:
            table = pa.table(_columns(predictions, ids, lambda values: values))
            writer = writer or pq.ParquetWriter(file, _schema(table))
            writer.write_table(table.cast(writer.schema))
    finally:
        if writer is not None:
            writer.close()


_WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".tsv": lambda answers, file: write_csv(answers, file, "\t"),
    ".parquet": write_parquet,
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".json": write_json_lines,
}


def choose_writer(out: Path, data: Path, artifact: Path | None = None) -> Writer:
    """The writer for a file's ending, if writing there harms neither data nor model."""
    if out.suffix.lower() not in _WRITERS or out.is_dir():
        raise SettingsError(
            "--out: expected a file that ends in .csv, .tsv, .parquet or .jsonl, "
            f"got {shown(out, 200)}"
        )
    target = out.resolve()
    # The readers know answers in JSON Lines by their first line, and leave them out.
    inside = data.is_dir() and target.is_relative_to(data.resolve()) and form_of(out) != "jsonl"
    linked = (
        data.is_dir()
        and out.exists()
        and any(e.exists() and e.samefile(out) for e in data.iterdir())
    )
    if inside or linked or (out.exists() and data.exists() and out.samefile(data)):
        raise SettingsError(
            f"--out: {out} would replace or join the input {data}: choose a file outside it"
        )
    if artifact and target.parent == artifact.resolve():
        raise SettingsError(f"--out: {out} is inside the artifact: choose a file outside it")
    return _WRITERS[out.suffix.lower()]


@contextmanager
def replacing(out: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `out` only once it is whole."""
    target = out.resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"cannot write {out}: {error.strerror or error}") from error


def _columns(
    predictions: Predictions, ids: Array | None, guard: Callable[[Array], Any]
) -> dict[str, Any]:
    """The fields of a JSON record as flat columns. `guard` sees those that hold a user's text."""
    import pyarrow as pa

    columns = {} if ids is None else {"id": pa.array(guard(ids))}
    for field in (field for field in ROW_FIELDS if field.form == "value"):
        columns[field.key] = pa.array(guard(getattr(predictions, field.name)))
    columns["prediction_set"] = _sets(predictions)
    classes, views = predictions.classes, predictions.view_names
    for form, keys in (("per_class", classes), ("per_part", VARIANCE_PARTS), ("per_view", views)):
        for field in (field for field in ROW_FIELDS if field.form == form):
            if (values := getattr(predictions, field.name)) is not None:
                columns |= {f"{field.key}.{key}": values[:, p] for p, key in enumerate(keys)}
    for position, view in enumerate(views):
        for field in VIEW_FIELDS:
            values = getattr(predictions, field.name)[:, position].copy()
            columns[f"views.{view}.{field.key}"] = pa.array(
                guard(values), mask=~predictions.present[:, position]
            )
    columns["filled"] = pa.array(predictions.filled, pa.list_(pa.string()))
    return columns


def _sets(predictions: Predictions) -> list[list[Any]]:
    return [
        [label for label, kept in zip(predictions.classes, row, strict=True) if kept]
        for row in predictions.prediction_set.tolist()
    ]


def _schema(table: Any) -> Any:
    """A first chunk with no id at all must not fix the column's type as null."""
    import pyarrow as pa

    return pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in table.schema)


def as_text(values: Array) -> Any:
    """Texts with an apostrophe before each that a spreadsheet would run. The reader removes it."""
    from viewfuse.data.read.csv import FORMULA

    if values.dtype.kind not in "UO":
        return values
    runs = re.compile(f"(?!{_NEGATIVE}){FORMULA}").match
    return [
        f"'{cell}" if isinstance(cell, str) and runs(cell) else cell for cell in values.tolist()
    ]
