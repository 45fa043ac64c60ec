"""`viewfuse labelled`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from viewfuse.errors import SettingsError

_TIMES = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"]


def labelled(
    store_url: Annotated[str, typer.Argument(help="What `viewfuse serve --store` was given.")],
    model: Annotated[str, typer.Argument(help="The name under which the model is served.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .parquet or .csv file to write.")],
    since: Annotated[
        datetime | None,
        typer.Option(formats=_TIMES, metavar="TIME", help="Only labels given since then, in UTC."),
    ] = None,
) -> None:
    """Write a model's labelled rows as a table for update, train and evaluate."""
    import pyarrow as pa

    from viewfuse.data.messages import counted
    from viewfuse.data.names import RANDOM_DRAW, TRAFFIC_WEIGHT
    from viewfuse.scoring.writers import replacing
    from viewfuse_service.store.database import Database
    from viewfuse_service.store.export import StoredRows

    suffix = out.suffix.lower()
    if suffix not in (".parquet", ".csv") or out.is_dir():
        raise SettingsError(f"--out: expected a file that ends in .parquet or .csv, got {out}")
    start = since.replace(tzinfo=since.tzinfo or UTC).timestamp() if since else 0
    drawn: list[float] = []

    def counting(tables: Iterable[Any]) -> Iterator[Any]:
        for table in tables:
            drawn.extend(
                table[
                    TRAFFIC_WEIGHT if TRAFFIC_WEIGHT in table.schema.names else RANDOM_DRAW
                ].to_pylist()
            )
            yield table

    with closing(Database(store_url, create=False)) as store, store.transaction() as connection:
        found = StoredRows(connection, model, start, lists=suffix == ".parquet")
        if suffix == ".csv" and pa.binary() in found.schema.types:
            raise SettingsError(
                "--out: a CSV file cannot hold images or sounds, so write a .parquet file"
            )
        with replacing(out) as file:
            write = write_parquet if suffix == ".parquet" else _write_csv
            write(counting(found.chunks()), found.schema, file)
    print(
        f"wrote {counted(len(drawn), 'labelled row')} to {out}, with "
        f"{sum(map(bool, drawn)):,} that "
        "stand for traffic. The others are for learning, not for thresholds or rates",
        file=sys.stderr,
    )


def write_parquet(tables: Iterable[Any], schema: Any, file: Any) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _write_csv(tables: Iterable[Any], schema: Any, file: Any) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    from viewfuse.scoring.writers import as_text

    names, changed = as_text(np.array(schema.names, dtype=object)), False
    for index, table in enumerate(tables):
        columns = [
            pa.array(as_text(column.to_numpy()), pa.string())
            if column.type == pa.string()
            else column
            for column in table.columns
        ]
        safe = pa.table(columns, names=names)
        changed |= not safe.equals(table)
        pyarrow.csv.write_csv(safe, file, pyarrow.csv.WriteOptions(include_header=index == 0))
    if changed:
        print(
            "note: texts that a spreadsheet would run as formulas now start with an apostrophe, "
            "which viewfuse removes when it reads the file",
            file=sys.stderr,
        )
