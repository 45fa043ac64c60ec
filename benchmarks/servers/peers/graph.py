"""What every peer runs: the artifact's graph in plain onnxruntime, with viewfuse's fields.

The peers live in environments of their own, without viewfuse. Their settings come as JSON in
the variable PEER.
"""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime as ort

SETTINGS = json.loads(os.environ["PEER"])
_WHOLE = (
    "probabilities",
    "variance",
    "uncertainty",
    "ood",
    "ood_score",
    "conflict",
    "conflict_score",
    "refer",
)


class Graph:
    def __init__(self):
        folder = Path(SETTINGS["artifact"])
        manifest = json.loads((folder / "manifest.json").read_text())
        self.classes = manifest["classes"]
        self.widths = {view["name"]: view["width"] for view in manifest["views"]}
        self.head = {"model": folder.name, "version": manifest["version"], "classes": self.classes}
        options = ort.SessionOptions()
        options.intra_op_num_threads = SETTINGS["threads"]
        path = folder / manifest["files"]["graph.onnx"]["name"]
        self.session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.names = [output.name for output in self.session.get_outputs()]

    def predict(self, instances):
        arrays = [
            np.array([instance.get(name) or [0.0] * width for instance in instances])
            for name, width in self.widths.items()
        ]
        present = [
            [instance.get(name) is not None for name in self.widths] for instance in instances
        ]
        return self.run(arrays, present)

    def arrays(self, arrays, present):
        feeds = {f"view_{index}": array for index, array in enumerate(arrays)}
        outputs = self.session.run(None, feeds | {"present": np.array(present)})
        return dict(zip(self.names, outputs, strict=True))

    def run(self, arrays, present):
        outputs = self.arrays(arrays, present).values()
        rows = zip(*(output.tolist() for output in outputs), strict=True)
        return [
            self._record(dict(zip(self.names, row, strict=True)), seen)
            for row, seen in zip(rows, present, strict=True)
        ]

    def _record(self, row, present):
        record = {name: row[name] for name in _WHOLE}
        record["label"] = self.classes[row["label"]]
        record["view_weights"] = dict(zip(self.widths, row["view_weights"], strict=True))
        kept = zip(self.classes, row["prediction_set"], strict=True)
        record["prediction_set"] = [label for label, keep in kept if keep]
        record["views"] = {
            name: {
                "label": self.classes[row["view_label"][index]],
                "ood": row["view_ood"][index],
                "ood_score": row["view_ood_score"][index],
                "conflict": row["view_conflict"][index],
            }
            for index, name in enumerate(self.widths)
            if present[index]
        }
        return record
