"""A CUDA graph for one number of rows, with buffers that are bound once."""

import math
from contextlib import ExitStack
from itertools import accumulate
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from viewfuse.runtime import driver
from viewfuse.runtime.graph import Arrays, Graph

_ALIGNMENT = 256
_SLOTS = 2
"""One is filled while the other runs."""


class Slot(NamedTuple):
    """Pinned memory, and the arrays that lie in it."""

    memory: driver.PinnedMemory
    arrays: Arrays


class _Layout:
    """Arrays like those of `example`, with `rows` rows, in one block that one copy moves."""

    def __init__(self, example: Arrays, rows: int) -> None:
        self.forms = {name: (own.dtype, (rows, *own.shape[1:])) for name, own in example.items()}
        sizes = (math.ceil(rows * own[:1].nbytes / _ALIGNMENT) for own in example.values())
        *starts, self.size = accumulate((size * _ALIGNMENT for size in sizes), initial=0)
        self.starts = dict(zip(example, starts, strict=True))

    def slot(self, owner: ExitStack) -> Slot:
        memory = driver.PinnedMemory(self.size)
        owner.callback(memory.free)
        arrays = {
            name: np.ndarray(shape, dtype, memory.bytes, self.starts[name])
            for name, (dtype, shape) in self.forms.items()
        }
        return Slot(memory, arrays)


class CapturedGraph:
    """A shorter batch takes the first rows, and the others keep what they held.

    `graph` has a fixed size and is this object's alone. In a session with several captures, the
    working memory of each would be free for the others to keep their own state in.
    """

    def __init__(self, graph: Graph, rows: int, inputs: Arrays, outputs: Arrays) -> None:
        """The first rows of `inputs` and `outputs` show their forms."""
        self.rows, self._session = rows, graph.session
        self._binding = binding = graph.session.io_binding()
        self._free: SimpleQueue[Slot] = SimpleQueue()
        layouts, blocks = (_Layout(inputs, rows), _Layout(outputs, rows)), []
        with ExitStack() as owner:
            for layout, bind in zip(
                layouts, (binding.bind_input, binding.bind_output), strict=True
            ):
                blocks.append(block := driver.DeviceMemory(layout.size))
                owner.callback(block.free)
                for name, (dtype, shape) in layout.forms.items():
                    bind(
                        name,
                        "cuda",
                        0,
                        dtype.type,
                        shape,
                        block.address.value + layout.starts[name],
                    )
            (self._inputs, self._outputs), self._answer = blocks, layouts[1].slot(owner)
            for _ in range(_SLOTS):
                self._free.put(slot := layouts[0].slot(owner))
                for name, own in slot.arrays.items():
                    own[:] = inputs[name][:1]
            self.close = owner.pop_all().close

    def stage(self, feeds: Arrays) -> Slot:
        """Copy the rows into pinned memory. Any thread may, and waits for a free slot."""
        slot = self._free.get()
        try:
            for name, values in feeds.items():
                slot.arrays[name][: len(values)] = values
        except BaseException:
            self._free.put(slot)
            raise
        return slot

    def replay(self, slot: Slot, rows: int) -> Arrays:
        """onnxruntime captures in the first call, and replays in later ones of the same thread."""
        try:
            self._inputs.write(slot.memory)
        finally:
            self._free.put(slot)
        self._session.run_with_iobinding(self._binding)
        self._outputs.read(self._answer.memory)
        return {name: values[:rows].copy() for name, values in self._answer.arrays.items()}
