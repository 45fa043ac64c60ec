"""The `viewfuse` command: one place that turns errors into messages and exit codes."""

import atexit
import gc
import os
import sys
from importlib import import_module

import typer

from viewfuse.errors import MissingExtraError, ViewfuseError
from viewfuse.runtime.cores import usable_cores

COMMANDS = (
    "demo",
    "train",
    "predict",
    "explain",
    "evaluate",
    "validate",
    "compare",
    "drift",
    "inspect",
    "update",
    "calibrate",
    "versions",
    "promote",
    "rollback",
    "labelled",
    "serve",
)
"""Each is a function in the module of the same name, and imports its heavy libraries itself."""

_EXTRAS = {
    "train": ("torch", "gpytorch", "sklearn", "onnx", "safetensors", "matplotlib"),
    "encoders": ("transformers",),
    "cluster": ("dask", "distributed"),
}


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

    @app.callback()
    def viewfuse() -> None:
        """Classify a thing seen in several views, and say how far to trust the answer."""

    for name in names:
        app.command(name)(getattr(import_module(f"viewfuse_cli.{name}"), name))
    return app


def _size_thread_pools() -> None:
    """torch counts the host's cores, and its idle threads spin, which starves a busy machine."""
    os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


def main() -> None:
    _size_thread_pools()
    # Python would otherwise search all of torch's objects for cycles as it exits, for a second.
    atexit.register(gc.freeze)
    asked = tuple(name for name in COMMANDS if [name] == sys.argv[1:2])
    try:
        try:
            build_app(asked or COMMANDS)(prog_name="viewfuse")
        except ModuleNotFoundError as error:
            for extra, modules in _EXTRAS.items():
                if (error.name or "").partition(".")[0] in modules:
                    raise MissingExtraError.for_extra(extra, error) from error
            raise
        finally:
            sys.stdout.flush()
    except ViewfuseError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        # A reader such as `head` has seen enough. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(f"error: {error.filename or 'input or output'}: {error.strerror}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(2)
