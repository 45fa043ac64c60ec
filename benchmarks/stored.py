"""One JSON file per finished piece of work, so that a run can be stopped and resumed."""

import json
import os
from pathlib import Path


def kept(path: Path, inputs, compute, fresh=False):
    """The result stored at `path` for these `inputs`; otherwise compute it, and store it."""
    if path.exists() and not fresh:
        stored = json.loads(path.read_text())
        if stored["inputs"] == inputs:
            return stored
    result = {"inputs": inputs, **compute()}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(json.dumps(result, indent=1))
    partial.replace(path)
    return result


def trial_path(folder: Path, method, name, seed):
    return folder / method / f"{name}-seed{seed}.json"


def read_trials(folder: Path, method, name):
    """Every seed's result for one method on one set."""
    paths = sorted((folder / method).glob(f"{name}-seed*.json"))
    return [json.loads(path.read_text()) for path in paths]
