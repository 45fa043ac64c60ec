"""What the deployment files must agree on, which no schema knows."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from viewfuse_service.settings import ServerSettings

ROOT = Path(__file__).parents[2]
FILES = [
    ROOT / "Dockerfile",
    ROOT / "docs/deployment.md",
    *ROOT.glob("docker-compose*.yml"),
    *ROOT.glob("deploy/kubernetes/*/*.yaml"),
    *ROOT.glob("deploy/image/*.py"),
]
TEXT = "\n".join(file.read_text() for file in FILES)


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_every_variable_is_a_setting():
    used = {name.lower() for name in re.findall(r"VIEWFUSE_([A-Z_]+)", TEXT)}
    assert {"host", "port", "api_key"} <= used <= {*ServerSettings.model_fields, "state_dir"}


def test_image_tags_carry_the_package_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert set(re.findall(r"([\d.]+)-(?:cpu|gpu|train)\b", TEXT)) == {version}


def test_compose_publishes_on_loopback_and_builds_targets_that_exist():
    services = load("docker-compose.yml")["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
    built = [*services.values(), *load("docker-compose.gpu.yml")["services"].values()]
    targets = {service["build"]["target"] for service in built if "build" in service}
    stages = re.findall(r"^FROM \S+ AS (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert {"cpu", "gpu", "train"} == targets <= set(stages)
    for service in services.values():
        for volume in service["volumes"]:
            assert not volume.startswith(".") or (ROOT / volume.split(":")[0]).is_dir()


def test_the_kubernetes_objects_select_the_pods():
    pod = load("deploy/kubernetes/base/deployment.yaml")["spec"]["template"]
    labels = pod["metadata"]["labels"]
    assert load("deploy/kubernetes/base/service.yaml")["spec"]["selector"] == labels
    budget = load("deploy/kubernetes/base/disruption-budget.yaml")
    assert budget["spec"]["selector"]["matchLabels"] == labels
    monitor = load("deploy/kubernetes/pod-monitor.yaml")["spec"]
    assert monitor["selector"]["matchLabels"] == labels
    assert labels[monitor["jobLabel"]] == "viewfuse"
    [container], [endpoint] = pod["spec"]["containers"], monitor["podMetricsEndpoints"]
    assert endpoint["port"] == container["ports"][0]["name"]
    secret = container["env"][0]["valueFrom"]["secretKeyRef"]
    assert endpoint["authorization"]["credentials"] == secret


def test_the_job_may_write_the_claim_and_gets_no_requests():
    server = load("deploy/kubernetes/base/deployment.yaml")["spec"]["template"]
    job = load("deploy/kubernetes/train/job.yaml")["spec"]["template"]
    claim = load("deploy/kubernetes/base/models.yaml")["metadata"]["name"]
    assert job["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": claim}
    assert job["metadata"]["labels"] != server["metadata"]["labels"]
    for pod in (server["spec"], job["spec"]):
        assert pod["securityContext"]["fsGroup"] == pod["securityContext"]["runAsGroup"]
        assert pod["enableServiceLinks"] is False


@pytest.mark.skipif(not shutil.which("kustomize"), reason="needs kustomize")
def test_each_variant_keeps_its_own_image_once_all_are_named(tmp_path):
    folder = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path / "kubernetes")
    for variant in ("cpu", "gpu", "train"):
        command = ["kustomize", "edit", "set", "image", f"viewfuse=mine/viewfuse:{variant}"]
        subprocess.run(command, cwd=folder / variant, check=True)
    for variant in ("cpu", "gpu", "train"):
        built = subprocess.check_output(["kustomize", "build", folder / variant], text=True)
        assert re.findall(r"image: (\S+)", built) == [f"mine/viewfuse:{variant}"]


def test_the_images_requirements_never_name_the_project_itself():
    def requirements(*extras):
        command = [sys.executable, "deploy/image/requirements.py", *extras]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    def names(*extras):
        return set(re.findall(r"^[\w-]+", requirements(*extras).stdout, re.MULTILINE))

    assert "fastapi" in names()
    assert "torch" not in names() | names("gpu")
    assert names("encoders,cluster", "") - names("train") == {"transformers", "dask"}
    assert names("train") < names("encoders")
    assert requirements("trian").stderr.startswith("unknown extra 'trian'")


@pytest.mark.parametrize(
    ("system", "machine", "has_cuda"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("win32", "AMD64", True),
        ("win32", "ARM64", False),
        ("darwin", "arm64", False),
    ],
)
def test_each_platform_gets_one_onnxruntime_and_cuda_where_it_exists(system, machine, has_cuda):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    def wheels(lines):
        platform = {"sys_platform": system, "platform_machine": machine}
        found = [Requirement(line) for line in lines if line.startswith("onnxruntime")]
        return [wheel.name for wheel in found if wheel.marker.evaluate(platform)]

    assert wheels(project["dependencies"]) == ["onnxruntime-gpu" if has_cuda else "onnxruntime"]
    assert wheels(project["optional-dependencies"]["gpu"]) == ["onnxruntime-gpu"] * has_cuda
