"""What the deployment files must agree on, which no schema knows."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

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


def test_every_variable_is_a_setting_of_the_server():
    used = {name.lower() for name in re.findall(r"VIEWFUSE_([A-Z_]+)", TEXT)}
    assert {"host", "port", "api_key"} <= used <= set(ServerSettings.model_fields)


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
    pod = load("deploy/kubernetes/cpu/deployment.yaml")["spec"]["template"]
    labels = pod["metadata"]["labels"]
    assert load("deploy/kubernetes/cpu/service.yaml")["spec"]["selector"] == labels
    budget = load("deploy/kubernetes/cpu/disruption-budget.yaml")
    assert budget["spec"]["selector"]["matchLabels"] == labels
    assert pod["spec"]["enableServiceLinks"] is False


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
