"""Give freed memory back to the system."""

import ctypes
import sys


def return_free_memory() -> None:
    """glibc keeps what was freed in each thread's own pool, so loads and images would add up."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
