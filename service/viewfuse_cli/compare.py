"""`viewfuse compare`: two models on the same rows, from a file or from a server's store."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from viewfuse.artifact.store import Artifact
from viewfuse.data import ReadOptions, open_source
from viewfuse.errors import DataError, SettingsError
from viewfuse_cli import reporting
from viewfuse_cli.data_options import with_read_options
from viewfuse_cli.labelled import write_parquet
from viewfuse_cli.shared_options import Device, DeviceOption

if TYPE_CHECKING:
    from viewfuse_evaluation.compare import Comparison

ROWS_HELP = "A labelled data file or folder, or the URL of a server's store."
ModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Whose rows to take from a store.",
        show_default="the served folder's name",
    ),
]


@with_read_options
def compare(
    old: Annotated[Path, typer.Argument(help="The old model's folder, or FOLDER@VERSION.")],
    new: Annotated[Path, typer.Argument(help="The new model's folder, or FOLDER@VERSION.")],
    data: Annotated[str, typer.Argument(metavar="DATA|STORE_URL", help=ROWS_HELP)],
    model: ModelOption = None,
    as_json: reporting.JsonOption = False,
    report: reporting.ReportOption = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if the new model is clearly worse.")
    ] = False,
    device: DeviceOption = Device.auto,
    *,
    read_options: ReadOptions,
) -> None:
    """Say how often two models disagree, and whether the new one is better."""
    from viewfuse_evaluation.report.comparison import summarise_comparison

    reporting.check_report(report)
    found = compare_on(Artifact.open(old), Artifact.open(new), data, model, read_options, device)
    tables = summarise_comparison(found)

    def page() -> str:
        from viewfuse_evaluation.report.page import render_page

        return render_page(
            f"{new.resolve().name} against {old.resolve().name}", found.notes, tables
        )

    reporting.deliver(asdict(found) if as_json else tables, report, page)
    if strict and found.verdict == "worse":
        raise typer.Exit(1)


def compare_on(
    old: Artifact,
    new: Artifact,
    data: str,
    model: str | None,
    options: ReadOptions,
    device: Device,
    only_unlearnt: bool = False,
) -> "Comparison":
    from viewfuse.progress import ConsoleProgress
    from viewfuse_evaluation import compare as comparison

    with _files(data, model or old.path.resolve().name) as (labelled, replayed):
        models = []
        for artifact in (old, new):
            own = reporting.open_model(artifact, labelled, options, device.value)
            if replayed:
                views, plain = artifact.manifest.views, replace(options, label=None, group=None)
                own = own._replace(
                    traffic=open_source(replayed, plain, purpose="predict", views=views)
                )
            models.append(own)
        found = comparison.compare(
            models[0], models[1], ConsoleProgress(), only_unlearnt=only_unlearnt
        )
    reporting.print_notes(found.notes)
    return found


@contextmanager
def _files(data: str, model: str) -> Iterator[tuple[Path | None, Path | None]]:
    """The labelled rows, if there are any, and all the latest rows of a store."""
    if Path(data).suffix in (".db", ".sqlite", ".sqlite3") and "://" not in data:
        raise SettingsError(f"give a store by its URL, as sqlite:///{data}")
    if "://" not in data:
        yield Path(data), None
        return
    from viewfuse_service.store.database import Database
    from viewfuse_service.store.export import StoredRows

    with TemporaryDirectory() as folder:
        labelled, replayed = Path(folder, "labelled.parquet"), Path(folder, "traffic.parquet")
        with closing(Database(data, create=False)) as store, store.transaction() as connection:
            exports = {replayed: StoredRows(connection, model, None, lists=True)}
            with suppress(DataError):  # No row has a label yet.
                exports[labelled] = StoredRows(connection, model, 0, lists=True)
            for path, rows in exports.items():
                write_parquet(rows.chunks(), rows.schema, path)
        yield labelled if labelled in exports else None, replayed
