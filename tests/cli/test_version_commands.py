"""`versions` and `rollback`, beside running servers."""

import json

import httpx

from tests.service.toy import ROW, write_toy
from tests.support.command import assert_refused, viewfuse
from tests.support.server import serving, wait_until


def ask(server):
    return httpx.post(f"{server.url}/v1/models/toy:predict", json={"instances": [ROW]}).json()


def test_a_server_follows_a_rollback_unless_it_was_given_a_version(tmp_path):
    folder, quick = tmp_path / "toy", ("--reload-seconds", 0.02)
    old = write_toy(folder).manifest.version
    with serving(folder, *quick) as server:
        before = ask(server)
        new = write_toy(folder, seed=1).manifest.version
        wait_until(lambda: ask(server)["version"] == new)
        with serving(f"{folder}@{new}", *quick) as pinned:
            assert viewfuse("rollback", folder).stdout == f"{folder} is at version {old}\n"
            wait_until(lambda: ask(server) == before)
            listed = json.loads(viewfuse("versions", folder, "--json").stdout)
            assert ask(pinned)["version"] == new
        metrics = httpx.get(f"{server.url}/metrics").text
    assert [(v["version"], v["current"]) for v in listed] == [(new, False), (old, True)]
    assert list(listed[0]) == ["version", "parent", "time", "current"]
    counts = {
        line.split('version="')[1][:8]: float(line.split()[1])
        for line in metrics.splitlines()
        if line.startswith("viewfuse_version_predictions_total")
    }
    assert counts[old] >= 2
    assert counts[new] >= 1
    assert f'viewfuse_predictions_total{{model="toy"}} {sum(counts.values())}' in metrics

    purged = viewfuse("versions", folder, "--keep", 1)
    assert (purged.stderr, len(purged.stdout.splitlines())) == (f"deleted {new}\n", 2)
    assert_refused(viewfuse("rollback", folder), f"keeps no version before {old}")
