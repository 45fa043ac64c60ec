"""Refuse input that would expand past the size limit, before it does."""

import zipfile
from pathlib import Path

from viewfuse.errors import DataError

GIB = 2**30


class Allowance:
    """The bytes that one input may still expand to."""

    def __init__(self, gib: float) -> None:
        self.gib = gib
        self.left = gib * GIB

    def spend(self, size: float, what: object) -> None:
        self.left -= size
        if self.left < 0:
            raise DataError(
                f"{what} would expand to {self.gib - self.left / GIB:,.3g} GiB or more, past the "
                f"limit of {self.gib:g} GiB: raise it with --size-limit if you have the memory",
                code="too_large",
            )

    def spend_on_archive(self, path: Path) -> None:
        """Count the compressed members of a zip file, by the sizes in its directory."""
        with zipfile.ZipFile(path) as archive:
            self.spend(sum(m.file_size for m in archive.infolist() if m.compress_type), path)
