"""Read data files into views, labels and ids."""

from viewfuse.data.opening import open_source, read_dataset
from viewfuse.data.options import Purpose, ReadOptions

__all__ = ["Purpose", "ReadOptions", "open_source", "read_dataset"]
