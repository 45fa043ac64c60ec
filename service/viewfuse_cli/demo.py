"""`viewfuse demo`."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from viewfuse import Predictor, ViewfuseError
from viewfuse.artifact.store import Artifact, check_destination
from viewfuse.errors import ArtifactError
from viewfuse_cli.summary import saved_line

MODELS = {"digits-mgp": "mgp", "digits-etp": "etp"}
DATA = "digits.npz"
STORE = "rows.db"


def demo(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    out: Annotated[
        Path, typer.Option(help="Where the models and their data go.", metavar="DIR")
    ] = Path("artifacts"),
    serve: Annotated[bool, typer.Option(help="Serve the models once they are trained.")] = True,
) -> None:
    """Train an MGP and an ETP on handwritten digits, unless they are there, and serve them."""
    from sqlalchemy import URL

    from viewfuse_service.middleware.same_site import may_keep_rows
    from viewfuse_service.server import check_port, run
    from viewfuse_service.settings import ServerSettings

    options = {"path": out, "host": host, "port": port}
    settings = ServerSettings.from_options(**options)
    if not settings.store and may_keep_rows(settings, host):
        store = URL.create("sqlite", database=str(out.absolute() / STORE))
        settings = ServerSettings.from_options(**options, store=store.render_as_string())
    if serve:
        check_port(host, port)
    missing = {name: method for name, method in MODELS.items() if not _loads(out / name)}
    for name in missing:
        check_destination(out / name)
    if missing or not (out / DATA).exists():
        _train(out, missing)
    if serve:
        run(settings, lambda url: _invite(url, out, bool(settings.store)))


def _loads(path: Path) -> bool:
    try:
        Predictor.load(path, device="cpu")
    except ViewfuseError:
        return False
    return True


def _train(out: Path, models: dict[str, str]) -> None:
    import numpy as np

    from viewfuse.data import open_source
    from viewfuse.progress import ConsoleProgress
    from viewfuse_training.digits import digit_arrays
    from viewfuse_training.pipeline import train
    from viewfuse_training.settings import parse_settings

    staged = out / f".{DATA}"
    try:
        out.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(staged, allow_pickle=False, **digit_arrays())
        staged.replace(out / DATA)
    except OSError as error:
        raise ArtifactError(f"cannot write {out / DATA}: {error.strerror}") from error
    for name, method in models.items():
        source = open_source(out / DATA, purpose="train")
        trained = train(source, parse_settings({"method": method}), progress=ConsoleProgress())
        print(saved_line(trained.save(out / name)), file=sys.stderr)


def _invite(url: str, out: Path, stores: bool) -> None:
    example = Artifact.open(out / "digits-mgp").manifest.probes[0].instance
    body = {"instances": [{name: example[name] for name in ("profiles", "zones")}]}
    review = (
        f"Flagged rows are kept, and you can label them at {url}/review?model=digits-mgp."
        if stores
        else "No rows are kept for labelling, since beyond loopback that needs an API key."
    )
    print(
        f"\n{review}\n"
        f"\nOpen {url}/?model=digits-mgp in a browser, "
        "or ask about a digit with two of its four views:\n\n"
        f"curl -s {url}/v1/models/digits-mgp:predict -H 'Content-Type: application/json' "
        f"-d {shlex.quote(json.dumps(body, separators=(',', ':')))}\n",
        flush=True,
    )
