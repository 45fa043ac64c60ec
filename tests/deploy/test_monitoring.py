"""A real Prometheus scrapes a real server, with Compose's own command and a faster clock."""

import json
import math
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
import yaml

from tests.support.server import serving, wait_until
from tests.support.synthetic import arrays, blobs
from viewfuse.client import Client

pytestmark = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="needs prometheus and promtool",
)

ROOT = Path(__file__).parents[2]
KEY = "a-key-for-$cr\\aping"
SPEED = 60
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def faster(text):
    def shorten(match):
        return f"{match[1]}{int(match[2]) * UNITS[match[3]] * 1000 // SPEED}ms"

    return re.sub(r"(\[|for: |interval: )(\d+)([smhd])\b", shorten, text)


def job_for_pods(folder, target):
    """The job for Kubernetes, given the labels that discovery would find on three pods."""
    text = (ROOT / "deploy/prometheus/kubernetes.yml").read_text()
    [job] = yaml.safe_load(text.replace("/etc/viewfuse/", f"{folder}/"))["scrape_configs"]
    del job["kubernetes_sd_configs"]
    names = ("name", "label_app_kubernetes_io_name", "container_port_name", "phase")
    names = [f"__meta_kubernetes_pod_{name}" for name in names]
    pods = [
        ("serving", "viewfuse", "http", "Running"),
        ("waiting", "viewfuse", "http", "Pending"),
        ("another", "viewfuse-train", "http", "Running"),
    ]
    found = [{"targets": [target], "labels": dict(zip(names, pod, strict=True))} for pod in pods]
    # Only `up` is kept of this job, or every row would count twice.
    drop = {"action": "drop", "source_labels": ["__name__"], "regex": ".+"}
    return job | {"job_name": "pods", "static_configs": found, "metric_relabel_configs": [drop]}


@contextmanager
def prometheus(folder, target):
    (folder / "alerts.yml").write_text(faster((ROOT / "deploy/prometheus/alerts.yml").read_text()))
    config = faster((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    config = yaml.safe_load(config.replace("viewfuse:8000", target).replace("/tmp/", f"{folder}/"))
    config["scrape_configs"].append(job_for_pods(folder, target))
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["prometheus"]
    [script] = service["command"]
    script = re.sub(r"(?<=[ =])/(tmp|etc/prometheus|prometheus)\b", str(folder), script)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    script = f"{script.replace('$$', '$')} --web.listen-address={address} --log.level=error"
    environment = os.environ | {"VIEWFUSE_API_KEY": KEY}
    process = subprocess.Popen([*service["entrypoint"], script], env=environment)

    def is_ready():
        assert process.poll() is None, "Prometheus stopped"
        with suppress(httpx.TransportError):
            return http.get("/-/ready").is_success

    try:
        with httpx.Client(base_url=f"http://{address}", timeout=30) as http:
            wait_until(is_ready)
            yield http
    finally:
        process.kill()
        process.wait()


@contextmanager
def traffic(url, views):
    """Keep asking about `views`, which the caller may change."""
    stop = threading.Event()

    def ask():
        with Client(url, api_key=KEY) as client:
            while not stop.wait(0.4):
                client.predict("blobs", dict(views))

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def query(http, expression):
    body = http.post("/api/v1/query", data={"query": expression}).json()
    assert body["status"] == "success", (expression, body)
    return [row for row in body["data"]["result"] if math.isfinite(float(row["value"][1]))]


def dashboard_queries():
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/viewfuse.json").read_text())
    [variable] = dashboard["templating"]["list"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    queries = [f'{metric}{{{label}="$model"}}', *(target["expr"] for target in targets)]
    return [q.replace("$model", "blobs").replace("$__rate_interval", "5s") for q in queries]


def rule_queries():
    """With `bool`, a comparison gives 0 or 1 for every series in place of only the true ones."""
    rules = yaml.safe_load(faster((ROOT / "deploy/prometheus/alerts.yml").read_text()))
    expressions = [rule["expr"] for group in rules["groups"] for rule in group["rules"]]
    expressions = [expression.removeprefix("absent") for expression in expressions]
    return [re.sub(r" (>|==) ", r" \1 bool ", expression) for expression in expressions]


def test_every_query_has_data_and_noise_on_one_view_raises_its_alert(mgp_artifact, tmp_path):
    views = arrays(blobs(1000, seed=7))
    store = ("--store", f"sqlite:///{tmp_path}/rows.db", "--capture-share", 1)
    with (
        serving(mgp_artifact, *store, env={"VIEWFUSE_API_KEY": KEY}) as server,
        prometheus(tmp_path, server.url.removeprefix("http://")) as http,
        Client(server.url, api_key=KEY) as client,
        traffic(server.url, views),
    ):
        answers = client.predict("blobs", views)
        client.feedback("blobs", zip(answers.id, answers.label, strict=True))
        wait_until(lambda: query(http, 'viewfuse_feedback_accuracy_ratio{sample="random_draw"}'))
        wait_until(lambda: query(http, "count_over_time(up[1m]) > 12"))
        assert query(http, 'up{job="viewfuse"} == 1')
        [pod] = query(http, 'max_over_time(up{job="pods"}[1m])')
        assert (pod["metric"]["instance"], pod["value"][1]) == ("serving", "1")
        queries = dashboard_queries() + rule_queries()
        assert len(queries) > 30
        assert [expression for expression in queries if not query(http, expression)] == []
        # A busy machine may make the server slow or late, but not its rows strange.
        assert query(http, 'ALERTS{model="blobs"}') == []

        views["caption"] = views["caption"] + np.random.default_rng(0).normal(0, 5, (1000, 5))
        broken = 'ALERTS{alertname="ViewfuseViewBroken", alertstate="firing"}'
        [alert] = wait_until(lambda: query(http, broken))
        assert (alert["metric"]["model"], alert["metric"]["view"]) == ("blobs", "caption")
        alerts = http.get("/api/v1/alerts").json()["data"]["alerts"]
        summaries = " ".join(alert["annotations"]["summary"] for alert in alerts)
        assert re.search(r"View caption of blobs is unlike .* in [\d.]+% of rows", summaries)


def test_each_alert_fires_for_its_fault_and_none_for_a_healthy_server():
    cases = Path(__file__).with_name("alert_cases.yml")
    result = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for name in re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text()):
        assert name in cases.read_text()
