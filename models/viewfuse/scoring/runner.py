"""Map a function over parts of the data, in this process or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any, Protocol, TypeVar
from uuid import uuid4

from viewfuse.errors import SettingsError, TrainingError

T = TypeVar("T")

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
"""How long a run waits while the cluster has no worker."""


class Runner(Protocol):
    """Yields `function(part)` for each part, in order. Both must be picklable."""

    def __call__(self, function: Callable[..., T], parts: Iterable[Any], /) -> Iterator[T]: ...


def run_here(function: Callable[..., T], parts: Iterable[Any], /) -> Iterator[T]:
    return map(function, parts)


@contextmanager
def open_runner(address: str | None) -> Iterator[Runner]:
    """A runner on the Dask scheduler at `address`, or in this process if there is none."""
    if address is None:
        yield run_here
        return
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield partial(_run_on_cluster, client)


def _run_on_cluster(client: Any, function: Callable[..., T], parts: Iterable[Any]) -> Iterator[T]:
    named = getattr(function, "func", function)
    _check_installed(client, named.__module__)
    # As a task, the function is sent once, and Dask can make it again if its worker dies.
    shared = client.submit(partial(tuple, [function]), pure=False)
    # A bounded window of tasks keeps finished results from piling up ahead of a slow one.
    window = 2 * max(sum(client.nthreads().values()), 1)
    pending: deque[Any] = deque()
    title = named.__name__.strip("_")
    for part in parts:
        key = f"{title}-{uuid4().hex}"
        pending.append(client.submit(partial(_apply, part), shared, key=key))
        if len(pending) >= window:
            yield _result(client, pending.popleft())
    while pending:
        yield _result(client, pending.popleft())


def _check_installed(client: Any, module: str) -> None:
    """The scheduler unpickles every task too, so it needs the same packages as the workers."""
    target = f"{module}:__name__"
    try:
        client.run_on_scheduler(resolve_name, target)
        found = client.run(resolve_name, target, on_error="return")
    except ImportError as error:
        found = {"": error}
    for worker, fault in found.items():
        if isinstance(fault, ImportError):
            raise SettingsError(
                f"the Dask {f'worker at {worker}' if worker else 'scheduler'} cannot import "
                f"{module} ({fault}): install this version of viewfuse, with the 'cluster' extra, "
                "where the scheduler and every worker run"
            )


def _apply(part: Any, shared: tuple[Callable[..., T]]) -> T:
    return shared[0](part)


def _result(client: Any, future: Any) -> Any:
    from concurrent.futures import CancelledError

    from distributed import KilledWorker
    from distributed.comm.core import CommClosedError

    idle = 0
    while idle < WORKER_SECONDS:
        try:
            return future.result(timeout=1)
        except TimeoutError:
            idle = 0 if client.nthreads() else idle + 1
        except (KilledWorker, CancelledError, CommClosedError) as error:
            raise TrainingError(f"the cluster lost a part: {error}") from error
    raise TrainingError(f"the Dask scheduler has had no worker for {WORKER_SECONDS} seconds")
