"""A real Dask scheduler and two worker processes, on loopback and with no dashboard."""

import os
import signal
import threading
from contextlib import contextmanager


@contextmanager
def local_cluster(workers=2):
    """Pass `cluster.scheduler_address` as `--scheduler`."""
    from distributed import LocalCluster

    # Dask sets OMP_NUM_THREADS=1 in this process too, and later commands would inherit it.
    before = dict(os.environ)
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
    ) as cluster:
        os.environ.clear()
        os.environ.update(before)
        yield cluster


def kill_a_worker_at(cluster, prefix):
    """SIGKILL the first worker to be given a task named `prefix`…. The event tells that it was."""
    from distributed.diagnostics.plugin import SchedulerPlugin

    killed = threading.Event()

    class Killer(SchedulerPlugin):
        def transition(self, key, start, finish, *_, **__):
            if finish == "processing" and key.startswith(prefix) and not killed.is_set():
                address = cluster.scheduler.tasks[key].processing_on.address
                nanny = next(n for n in cluster.workers.values() if n.worker_address == address)
                killed.set()
                threading.Timer(0.02, os.kill, (nanny.pid, signal.SIGKILL)).start()

    cluster.scheduler.add_plugin(Killer())
    return killed
