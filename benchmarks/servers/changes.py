"""Reloads and a rolling restart under load, with every answer checked against its own row."""

import http.client
import json
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.servers.process import Process, ask, free_port, viewfuse
from benchmarks.servers.workload import same_answer
from viewfuse.artifact.store import Artifact, write_artifact

CLIENTS = 16
RELOADS = 20

# A refused connection sends nginx on to the other replica. It never repeats a POST that it has
# sent, so a request that a replica dropped would reach the client as a 502.
NGINX = """
daemon off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path body; client_body_buffer_size 1m; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  upstream replicas {{
    server 127.0.0.1:{0} max_fails=0; server 127.0.0.1:{1} max_fails=0; keepalive 16;
  }}
  server {{
    listen 127.0.0.1:{2};
    location / {{
      proxy_pass http://replicas; proxy_http_version 1.1; proxy_set_header Connection "";
    }}
  }}
}}
"""


def changes(workload, options):
    reloaded, megabytes = _reloads(workload)
    rows = [
        [f"{RELOADS} reloads", *_columns(reloaded)],
        ["Rolling restart of 2 replicas behind nginx", *_columns(_restart(workload))],
    ]
    text = table([f"With {CLIENTS} clients", "Right answers", "Wrong answers", "Failed"], rows)
    first, middle, last = (megabytes[index] for index in (0, RELOADS // 2 - 1, -1))
    return (
        f"{text}\n\nMemory was {first:.0f} MB after the first reload, {middle:.0f} MB halfway, "
        f"and {last:.0f} MB after the last."
    )


def _columns(counts):
    return [f"{counts[outcome]:,}" for outcome in ("right", "wrong", "failed")]


def _reloads(workload):
    source = Artifact.open(workload.artifact)
    files = {role: source.read(role) for role in source.manifest.files}
    megabytes = []
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, workload.artifact.name)
        write_artifact(folder, source.manifest, files)
        server = viewfuse(workload, "--reload-seconds", 0.1, path=root)
        with server, _checked_load(server.port, workload) as counts:
            for seed in range(1, RELOADS + 1):
                manifest = source.manifest.model_copy(update={"seed": source.manifest.seed + seed})
                version = write_artifact(folder, manifest, files).manifest.version
                deadline = time.monotonic() + 60
                while version.encode() not in ask(server.port, server.requests)[1]:
                    if time.monotonic() > deadline:
                        raise RuntimeError(f"version {version} was never served")
                    time.sleep(0.05)
                megabytes.append(server.megabytes())
    return counts, megabytes


def _restart(workload):
    ports = [free_port() for _ in range(3)]
    with ExitStack() as stack:

        def start(port):
            return stack.enter_context(viewfuse(workload, port=port))

        replicas = [start(port) for port in ports[:2]]
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "nginx.conf")
        config.write_text(NGINX.format(*ports))
        command = ["nginx", "-p", config.parent, "-c", config, "-e", "stderr"]
        stack.enter_context(Process(command, ports[2], workload.rows()))
        with _checked_load(ports[2], workload) as counts:
            for replica in replicas:
                time.sleep(1)
                if status := replica.stop_gracefully():
                    raise RuntimeError(f"a replica exited with status {status}")
                start(replica.port)
            time.sleep(1)
    return counts


@contextmanager
def _checked_load(port, workload):
    requests, expected = workload.rows(), workload.expected()
    counts, outcomes, stop = Counter(), [], threading.Event()

    def client(index):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        while not stop.is_set():
            index = (index + CLIENTS) % len(expected)
            try:
                connection.request("POST", requests.path, requests.bodies[index], requests.headers)
                (record,) = json.loads(connection.getresponse().read())["predictions"]
                outcomes.append("right" if same_answer(record, expected[index]) else "wrong")
            except (OSError, http.client.HTTPException, ValueError, KeyError):
                outcomes.append("failed")
                connection.close()
        connection.close()

    threads = [threading.Thread(target=client, args=(index,)) for index in range(CLIENTS)]
    for thread in threads:
        thread.start()
    try:
        yield counts
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        counts.update(outcomes)
