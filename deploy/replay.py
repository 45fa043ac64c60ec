"""Replay a Dockerfile target's own install and start steps in a clean folder, with no engine.

    python deploy/replay.py train --models DIR    # trains the demo into DIR
    python deploy/replay.py cpu --models DIR      # serves DIR, and asks every model

A folder stands in for the image's root, and a local Python of the same minor version for the
base image. So this shows that the steps are complete and agree with each other and with
.dockerignore. It shows nothing about the base image's system libraries.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template

import httpx
from dockerfile_parse import DockerfileParser

REPOSITORY = Path(__file__).resolve().parents[1]
IMAGE_PATH = re.compile(r"(?<![\w./])(?=/(?:opt|models|tmp)\b)")
# How this machine reaches its package index, and nothing else, passes into a build.
INHERITED = re.compile(r"PIP_\w+|\w+_PROXY|SSL_CERT_\w+|REQUESTS_CA_BUNDLE|HOME", re.IGNORECASE)


@dataclass
class Image:
    environment: dict[str, str]
    files: Path
    workdir: Path
    settings: dict[str, str] = field(default_factory=dict)

    def command(self, instruction: str) -> list[str]:
        return json.loads(self.settings[instruction][self.settings[instruction].index("[") :])


class Builder:
    """Builds every stage at one path, because a virtual environment cannot be moved."""

    def __init__(self, folder: Path, python: str, arguments: dict[str, str]) -> None:
        self.folder, self.python, self.root = folder, python, folder / "root"
        self.arguments = arguments
        self.context = copy_context(folder / "context")
        self.stages: dict[str, list[tuple[str, str]]] = {}
        self.built: dict[str, Image] = {}
        with (REPOSITORY / "Dockerfile").open("rb") as file:
            for line in DockerfileParser(fileobj=file).structure:
                if line["instruction"] == "FROM":
                    steps = self.stages[line["value"].split()[-1]] = []
                if line["instruction"] != "COMMENT":
                    steps.append(
                        (line["instruction"], IMAGE_PATH.sub(str(self.root), line["value"]))
                    )

    def build(self, stage: str) -> Image:
        if stage in self.built:
            return self.built[stage]
        (_, start), *steps = self.stages[stage]
        parent = start.split()[0]
        base = self.build(parent) if parent in self.stages else self._base_image(parent)
        for needed in re.findall(r"--from=(\S+)", " ".join(value for _, value in steps)):
            self.build(needed)
        link_tree(base.files, self.root)
        image = replace(base, environment=dict(base.environment), settings=dict(base.settings))
        for instruction, value in steps:
            self._step(image, instruction, value)
        image.files = self.root.rename(self.folder / f"stage-{stage}")
        self.built[stage] = image
        return image

    def _base_image(self, name: str) -> Image:
        version = re.match(r"python:(3\.\d+)\.", name)[1]
        found = subprocess.check_output([self.python, "--version"], text=True)
        require(f" {version}." in found, f"the image has Python {version}, and this is {found}")
        (self.folder / "bin").mkdir()
        (self.folder / "bin" / "python").symlink_to(Path(self.python).resolve())
        (self.folder / "empty" / "tmp").mkdir(parents=True)
        environment = {"PATH": f"{self.folder / 'bin'}:/usr/bin:/bin", "LANG": "C.UTF-8"}
        return Image(environment, self.folder / "empty", self.root)

    def _step(self, image: Image, instruction: str, value: str) -> None:
        if instruction in ("ENV", "ARG"):
            given = self.arguments if instruction == "ARG" else {}
            for name, text in (pair.split("=", 1) for pair in shlex.split(value)):
                default = Template(text).substitute(image.environment)
                image.environment[name] = given.get(name, default)
        elif instruction == "WORKDIR":
            image.workdir = Path(value)
            image.workdir.mkdir(parents=True, exist_ok=True)
        elif instruction == "COPY":
            self._copy(image, shlex.split(value))
        elif instruction == "RUN":
            print("RUN", " ".join(value.replace(str(self.root), "").split()), flush=True)
            inherited = {k: v for k, v in os.environ.items() if INHERITED.fullmatch(k)}
            environment = inherited | image.environment | {"PIP_QUIET": "1"}
            subprocess.run(value, shell=True, check=True, cwd=image.workdir, env=environment)
        else:
            known = ("USER", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT", "CMD")
            require(instruction in known, f"{instruction} cannot be replayed")
            image.settings[instruction] = value

    def _copy(self, image: Image, words: list[str]) -> None:
        flags = dict(word.split("=") for word in words if word.startswith("--"))
        *sources, target = (word for word in words if not word.startswith("--"))
        destination = image.workdir / target
        require(destination.is_relative_to(self.root), f"{target} is not under /opt or /models")
        for name in sources:
            source = self.context / name
            if "--from" in flags:
                source = self.built[flags["--from"]].files / Path(name).relative_to(self.root)
            require(source.exists(), f"COPY finds no {name}: is it left out by .dockerignore?")
            if source.is_dir():
                link_tree(source, destination)
            else:
                (destination if target.endswith("/") else destination.parent).mkdir(exist_ok=True)
                shutil.copy(source, destination)
        if "--chown" in flags and os.geteuid() == 0:
            os.chown(destination, *map(int, flags["--chown"].split(":")))


def copy_context(context: Path) -> Path:
    """What .dockerignore lets through. It must be "*", then "!path" and "**/name" lines."""
    lines = (REPOSITORY / ".dockerignore").read_text().splitlines()
    first, *rules = (line for line in lines if line and not line.startswith("#"))
    simple = first == "*" and all(rule.startswith(("!", "**/")) for rule in rules)
    require(simple, ".dockerignore has a rule that cannot be replayed")
    ignore = shutil.ignore_patterns(*(rule[3:] for rule in rules if rule.startswith("**/")))
    context.mkdir()
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        if (REPOSITORY / name).is_dir():
            shutil.copytree(REPOSITORY / name, context / name, ignore=ignore)
        else:
            shutil.copy(REPOSITORY / name, context / name)
    return context


def link_tree(source: Path, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-alf", f"{source}/.", destination], check=True)


def process_options(image: Image, root: Path) -> dict:
    """Run as the image's user where that is possible, on loopback and a free port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = {"VIEWFUSE_HOST": "127.0.0.1", "VIEWFUSE_PORT": str(listener.getsockname()[1])}
    options = {"cwd": image.workdir, "env": image.environment | address}
    user, group = map(int, image.settings["USER"].split(":"))
    require(user != 0, "the image runs as root")
    (root / "tmp").chmod(0o1777)
    as_user = options | {"user": user, "group": group, "extra_groups": []}
    try:
        subprocess.run([root / "opt/venv/bin/python", "-c", ""], check=True, **as_user)
    except PermissionError:
        print(f"not run as user {user}: that takes root, and a --python that all users may run")
        return options
    print(f"running as user {user}")
    return as_user


def check_server(image: Image, options: dict) -> None:
    def succeeds(*command: str) -> bool:
        return subprocess.run(command, capture_output=True, **options).returncode == 0

    require(not succeeds("python", "-c", "import torch"), "a serving image holds torch")
    installed = subprocess.check_output(["pip", "freeze", "--exclude", "viewfuse"], **options)
    files = REPOSITORY / "constraints.txt", *REPOSITORY.glob("deploy/image/constraints-*.txt")
    pins = {pin for file in files for pin in file.read_text().splitlines()}
    loose = sorted(set(installed.decode().splitlines()) - pins)
    require(not loose, f"no constraints file pins {', '.join(loose)}")
    healthcheck = image.command("HEALTHCHECK")
    require(not succeeds(*healthcheck), "the health check passes with no server")
    server = subprocess.Popen(image.command("ENTRYPOINT") + image.command("CMD"), **options)
    try:
        deadline = time.monotonic() + 120
        while not succeeds(*healthcheck):
            require(server.poll() is None, "the server stopped")
            require(time.monotonic() < deadline, "the health check never passed")
            time.sleep(0.5)
        ask_models(f"http://127.0.0.1:{options['env']['VIEWFUSE_PORT']}")
        server.terminate()
        require(server.wait(45) == 0, f"SIGTERM gave exit status {server.returncode}")
    finally:
        server.kill()


def check_refusal(image: Image, options: dict) -> None:
    """With no GPU, the gpu image must stop and say why, not serve from the CPU."""
    command = image.command("ENTRYPOINT") + image.command("CMD")
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    print(result.stderr.strip())
    require(result.returncode == 2 and "cuda" in result.stderr.lower(), "it started with no GPU")


def ask_models(url: str) -> None:
    with httpx.Client(base_url=url, trust_env=False) as http:
        for path in ("/", "/page/try.js", "/docs", "/metrics"):
            http.get(path).raise_for_status()
        models = http.get("/v1/models").json()["models"]
        require(bool(models), "the server has no model")
        for name in (model["name"] for model in models):
            example = http.get(f"/v1/models/{name}").json()["example"]
            answer = http.post(f"/v1/models/{name}:predict", json=example).raise_for_status()
            print(f"{name} answers its example with {answer.json()['predictions'][0]['label']}")


def require(condition: bool, fault: str) -> None:
    if not condition:
        sys.exit(f"replay failed: {fault}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=["cpu", "gpu", "train"])
    parser.add_argument("--models", type=Path, required=True, help="stands in for the volume")
    parser.add_argument("--python", default=sys.executable, help="stands in for the base image")
    parser.add_argument("--build-arg", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--no-gpu", action="store_true", help="try gpu on a machine with none")
    arguments = parser.parse_args()
    require(arguments.target == "gpu" or not arguments.no_gpu, "--no-gpu is for the gpu target")
    require(arguments.target == "train" or arguments.models.is_dir(), "--models is no folder")
    build_arguments = dict(pair.partition("=")[::2] for pair in arguments.build_arg)
    with tempfile.TemporaryDirectory(prefix="viewfuse-replay-") as folder:
        Path(folder).chmod(0o755)
        builder = Builder(Path(folder), arguments.python, build_arguments)
        image = builder.build(arguments.target)
        root = image.files.rename(builder.root)
        size = sum(path.lstat().st_size for path in root.rglob("*"))
        print(f"{arguments.target} adds {size / 1e6:,.0f} MB to the base image")
        options = process_options(image, root)
        if arguments.target == "train":
            command = image.command("ENTRYPOINT") + image.command("CMD")
            subprocess.run(command, check=True, **options)
            require(any(root.glob("models/*/manifest.json")), "no artifact was written")
            shutil.copytree(root / "models", arguments.models, dirs_exist_ok=True)
        else:
            shutil.copytree(arguments.models, root / "models", dirs_exist_ok=True)
            if arguments.no_gpu:
                check_refusal(image, options)
                options["env"]["VIEWFUSE_DEVICE"] = "cpu"
            check_server(image, options)
    print(f"{arguments.target}: passed")


if __name__ == "__main__":
    main()
