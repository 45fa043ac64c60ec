"""The requests: Handwritten's test rows, in each form that a server takes."""

import json
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from viewfuse import Predictor
from viewfuse.data import read_dataset

ROWS = 64
BATCH = 256


@dataclass(frozen=True)
class Requests:
    path: str
    bodies: list[bytes]
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})


class Workload:
    def __init__(self, artifact: Path, data_file: Path):
        self.artifact, self.data_file = artifact, data_file
        self.predictor = Predictor.load(artifact, device="cpu")
        data = read_dataset(data_file, purpose="predict", views=self.predictor.manifest.views)
        order = np.random.default_rng(0).permutation(len(data))[:BATCH]
        self.batch = {name: view.values[order].astype("f4") for name, view in data.views.items()}
        self.instances = [
            {name: view.values[row].astype(float).tolist() for name, view in data.views.items()}
            for row in order[:ROWS]
        ]

    def expected(self):
        views = {name: [row[name] for row in self.instances] for name in self.batch}
        return self.predictor.predict(views).to_records()

    def rows(self, path=None):
        bodies = [_compact({"instances": [instance]}) for instance in self.instances]
        return Requests(path or f"/v1/models/{self.artifact.name}:predict", bodies)

    def named_rows(self):
        """Each row as a table's record, with a key for every feature."""
        names = [
            f"{view.name}.{feature}"
            for view in self.predictor.manifest.views
            for feature in view.features or range(view.width)
        ]
        rows = [dict(zip(names, chain(*row.values()), strict=True)) for row in self.instances]
        return Requests(self.rows().path, [_compact({"instances": [row]}) for row in rows])

    def tensors(self, path=None):
        def tensor(name, values):
            return {"name": name, "shape": [1, len(values)], "datatype": "FP64", "data": values}

        inputs = [[tensor(*view) for view in instance.items()] for instance in self.instances]
        path = path or f"/v2/models/{self.artifact.name}/infer"
        return Requests(path, [_compact({"inputs": tensors}) for tensors in inputs])

    def sizes(self):
        """Requests from about 1 kB to 4 MB."""
        shortest = min(self.batch, key=lambda name: abs(self.batch[name].shape[1] - 64))
        one_view = [{shortest: self.instances[0][shortest]}]
        lists = {"One view": one_view} | {
            f"{rows:,} rows": [self.instances[row % ROWS] for row in range(rows)]
            for rows in (11, 100, 920)
        }
        path = self.rows().path
        found = {
            name: Requests(path, [_compact({"instances": own})]) for name, own in lists.items()
        }
        return found | {f"{BATCH} binary rows": self.binary()}

    def faulty(self):
        """Bodies of about 1 MB that are refused, each at another stage."""
        model, view, many = f"/v1/models/{self.artifact.name}", next(iter(self.batch)), 1 << 18
        rows = {"instances": [*self.instances * 3, {view: [0.5]}]}
        tensor = {"name": view, "shape": [1, len(self.instances[0][view])], "datatype": "FP32"}
        bodies = {
            "`:parse`, too many cells": (f"{model}:parse", {"text": "12," * many}),
            "`:predict`, a bad last row": (f"{model}:predict", rows),
            "`:predict`, one cell": (
                f"{model}:predict",
                {"instances": [{f"{view}.0": "1234" * many}]},
            ),
            "`:explain`, one key": (f"{model}:explain", {"instances": [{"name" * many: 1}]}),
            "`/v2`, a wrong shape": (
                self.binary().path,
                {"inputs": [tensor | {"data": [0.5] * many}]},
            ),
            "`:feedback`, no store": (f"{model}:feedback", {"labels": [123] * many}),
        }
        return {name: Requests(path, [_compact(body)]) for name, (path, body) in bodies.items()}

    def binary(self, rows=BATCH):
        """What tritonclient sends for `batch`, repeated to this many rows."""
        batch = {name: np.resize(own, (rows, own.shape[1])) for name, own in self.batch.items()}
        inputs = [
            {"name": name, "shape": values.shape, "datatype": "FP32"}
            | {"parameters": {"binary_data_size": values.nbytes}}
            for name, values in batch.items()
        ]
        header = _compact({"inputs": inputs, "parameters": {"binary_data_output": True}})
        body = b"".join([header, *(values.tobytes() for values in batch.values())])
        headers = {"Inference-Header-Content-Length": str(len(header))}
        return Requests(f"/v2/models/{self.artifact.name}/infer", [body], headers)


def same_answer(found, expected):
    return (
        found.keys() == expected.keys()
        and found["views"].keys() == expected["views"].keys()
        and np.allclose(found["probabilities"], expected["probabilities"], rtol=0, atol=1e-4)
        and np.isclose(found["ood_score"], expected["ood_score"], rtol=0.01, atol=0.01)
    )


def _compact(value):
    return json.dumps(value, separators=(",", ":")).encode()
