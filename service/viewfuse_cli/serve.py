"""`viewfuse serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(text: str, default: object = None, *names: str) -> Any:
    # An option left at None falls to its VIEWFUSE_* variable, and then to the settings' default.
    return typer.Option(*names, help=text, show_default=default is not None and str(default))


def serve(
    path: Annotated[Path | None, typer.Argument(help="An artifact, or a folder of them.")] = None,
    host: Annotated[str | None, _option("The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, _option("The port; 0 takes a free one.", 8000)] = None,
    device: Annotated[str | None, _option("auto, cpu or cuda.", "auto")] = None,
    threads: Annotated[int | None, _option("Threads of one run.", "the usable cores")] = None,
    gpu_bytes: Annotated[int | None, _option("What one model may take of a GPU.", "8 GiB")] = None,
    api_key_file: Annotated[
        Path | None, _option("A file with the key that clients must send; or set VIEWFUSE_API_KEY.")
    ] = None,
    tls_cert: Annotated[Path | None, _option("Serve HTTPS with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, _option("The certificate's private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _option("Require client certificates signed by this authority.")
    ] = None,
    max_body_bytes: Annotated[int | None, _option("The largest request body.", "32 MiB")] = None,
    max_rows: Annotated[int | None, _option("The most rows in a request.", 4096)] = None,
    max_batch: Annotated[int | None, _option("The most rows in a run.", "by device")] = None,
    max_connections: Annotated[int | None, _option("The most open connections.", 1024)] = None,
    queue_rows: Annotated[int | None, _option("Rows that may wait before a 503.", 8192)] = None,
    queue_bytes: Annotated[int | None, _option("Bytes that may wait.", "64 MiB")] = None,
    drift_rows: Annotated[
        int | None, _option("The latest rows in which drift is looked for; 0 never looks.", 1000)
    ] = None,
    store: Annotated[
        str | None, _option("Keep rows for labelling, in sqlite:///FILE or postgresql://….")
    ] = None,
    capture_share: Annotated[
        float | None, _option("The share of unflagged rows that the store keeps.", 0.01)
    ] = None,
    store_bytes: Annotated[
        int | None, _option("The most that unlabelled rows may take.", "1 GiB")
    ] = None,
    store_days: Annotated[float | None, _option("How long an unlabelled row is kept.", 30)] = None,
    client_timeout: Annotated[
        float | None, _option("Seconds for a client to send a request or read an answer.", 30)
    ] = None,
    reload_seconds: Annotated[
        float | None, _option("Seconds between looks for changed artifacts; 0 never looks.", 1)
    ] = None,
    drain_seconds: Annotated[
        float | None, _option("Seconds to go on serving, not ready, after SIGTERM.", 1)
    ] = None,
    access_log: Annotated[
        bool | None, _option("Log each request.", "on", "--access-log/--no-access-log")
    ] = None,
) -> None:
    """Serve artifacts over HTTP. Every option is also a variable, such as VIEWFUSE_PORT."""
    options = dict(locals())

    from viewfuse_service.server import run
    from viewfuse_service.settings import ServerSettings

    run(ServerSettings.from_options(**options), lambda url: print(f"ready at {url}", flush=True))
