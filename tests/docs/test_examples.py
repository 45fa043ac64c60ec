"""Run each page's Python blocks and `$` lines, in order, beside the demo's models and server."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.released.running import demo_folder
from tests.support.command import VIEWFUSE
from tests.support.server import serving

ROOT = Path(__file__).parents[2]
PAGES = {str(p.relative_to(ROOT)): p for p in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))}
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return demo_folder(tmp_path_factory)


@pytest.fixture(scope="module")
def address(demo):
    with serving(demo / "artifacts") as server:
        yield server.url.removeprefix("http://")


def shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, f"{command}\n{result.stderr}"
    return result.stdout


@pytest.mark.parametrize("page", sorted(p for p in PAGES if BLOCK.search(PAGES[p].read_text())))
def test_the_examples_run(page, demo, address, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "reader"))
    with ExitStack() as stack:
        # These change what is served, so they need a server of their own.
        if page in ("docs/loop.md", "docs/tutorial.md"):
            server = stack.enter_context(
                serving("artifacts", "--store", "sqlite:///artifacts/rows.db")
            )
            address = server.url.removeprefix("http://")
        run_examples(page, address)


def run_examples(page, address):
    names = {}
    for language, code in BLOCK.findall(PAGES[page].read_text().replace("127.0.0.1:8000", address)):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            for command in COMMAND.findall(code):
                assert '"error"' not in shell(command, Path.cwd())


def test_the_readmes_answer_is_what_its_request_gets(demo, address):
    text = PAGES["README.md"].read_text().replace("127.0.0.1:8000", address)
    found = json.loads(shell(COMMAND.search(text)[1], demo))["predictions"][0]
    shown = json.loads(re.search(r"```json\n(.*?)```", text, re.DOTALL)[1])["predictions"][0]
    assert shown.keys() == found.keys()
    assert shown["probabilities"] == pytest.approx(found["probabilities"], abs=0.05)
    for field in ("label", "ood", "conflict", "prediction_set"):
        assert shown[field] == found[field]


def test_the_curl_command_that_demo_prints_works(demo):
    command = [*VIEWFUSE, "demo", "--port", "0"]
    with subprocess.Popen(command, cwd=demo, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stdout if line.startswith("curl"))
            assert not json.loads(shell(line, demo))["predictions"][0]["ood"]
        finally:
            process.terminate()
