"""Read data files into views, labels and ids."""

from viewfuse.data.options import Purpose, ReadOptions
from viewfuse.data.sources.opening import open_source, read_dataset

__all__ = ["Purpose", "ReadOptions", "open_source", "read_dataset"]
