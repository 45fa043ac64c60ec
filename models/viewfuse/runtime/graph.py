"""A graph in one onnxruntime session, on any device, and its plain run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from viewfuse.batch import Array
from viewfuse.errors import ArtifactError
from viewfuse.runtime import providers

Arrays = dict[str, Array]
"""A graph's inputs or outputs, by name. Each has its rows first."""

FATAL = 4


class Graph:
    """`sizes` fix the axes that the graph leaves free, such as "rows"."""

    def __init__(
        self, content: bytes, provider: object, threads: int, sizes: Mapping[str, int] | None = None
    ) -> None:
        ort = providers.onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = FATAL  # Every fault also arrives as an exception.
        # Waking a thread for each operator costs more than a short spin, after which it sleeps.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "500")
        for axis, size in (sizes or {}).items():
            options.add_free_dimension_override_by_name(axis, size)
        self.session: Any = ort.InferenceSession(
            content, options, providers=[provider], enable_fallback=False
        )
        self.inputs = {port.name: port for port in self.session.get_inputs()}
        self.outputs = [port.name for port in self.session.get_outputs()]
        ends = {name: port.shape[-1] for name, port in self.inputs.items()}
        self.padded = {name: end for name, end in ends.items() if isinstance(end, str)}
        """The inputs whose last axis may have any length, each with the name of that axis."""

    @classmethod
    def on_cpu(cls, content: bytes, threads: int) -> "Graph":
        providers.onnxruntime()
        try:
            return cls(content, providers.CPU, threads)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ArtifactError(
                f"the graph is damaged, or too new for this onnxruntime: {brief(error)}"
            ) from error

    def run(self, feeds: Arrays) -> Arrays:
        if self.padded:
            feeds = feeds | {name: _trimmed(feeds[name]) for name in self.padded}
        return dict(zip(self.outputs, self.session.run(self.outputs, feeds), strict=False))


def brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:400]


def _trimmed(values: Array) -> Array:
    """Without the end that is padding in every row: ids below 0, or NaN.

    A graph cannot cut that off itself, since a captured one has shapes that no value changes.
    """
    others = tuple(range(1, values.ndim))
    used = ~np.isnan(values) if values.dtype.kind == "f" else values >= 0
    used[~(values != 0).any(axis=others)] = False  # A row of zeros is a missing view.
    ends = np.flatnonzero(used.any(axis=(0, *others[:-1])))
    return np.ascontiguousarray(values[..., : ends.max(initial=1) + 1])
