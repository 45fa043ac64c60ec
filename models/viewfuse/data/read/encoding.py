"""A text file's content as UTF-8, however it was encoded or compressed."""

import bz2
import codecs
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from viewfuse.data.limits import Allowance
from viewfuse.data.messages import counted, damage_named
from viewfuse.data.names import REMARKS
from viewfuse.data.options import matches
from viewfuse.errors import DataError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
_ADVICE = (
    "name the file's encoding, such as --encoding cp1252 (Western Europe), cp1250 (Central "
    "Europe), cp1251 (Cyrillic) or utf-16-le, or save it as UTF-8"
)


def decode(content: bytes, path: Path, encoding: str | None = None, advice: str = _ADVICE) -> str:
    """The text in `encoding`, or else in the one that a byte-order mark names, or else in UTF-8."""
    encoding = encoding or next((_MARKS[m] for m in _MARKS if content.startswith(m)), "UTF-8")
    try:
        return content.removeprefix(codecs.BOM_UTF8).decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        row = len(re.findall("\r\n?|\n", before)) + 1
        raise DataError(f"{path}, row {row:,}: the text is not {encoding}: {advice}") from error


def read_utf8(path: Path, encoding: str | None, allowance: Allowance) -> bytes:
    with damage_named(path, "a text table"):
        opener = COMPRESSED.get(path.suffix.lower())
        if opener:  # No declared size can be trusted, and measuring first keeps none of a bomb.
            with opener(path) as file:
                while block := file.read(2**20):
                    allowance.spend(len(block), path)
        with opener(path) if opener else path.open("rb") as file:
            content: bytes = file.read()
        if encoding or not content.isascii():  # ASCII needs no copy.
            content = decode(content, path, encoding).encode()
    if b"\0" in content:
        row = content.count(b"\n", 0, content.index(b"\0")) + 1
        raise DataError(
            f"{path}, row {row:,}: the file holds binary data: if it is text, {_ADVICE}"
        )
    return content.removesuffix(b"\x1a")  # DOS programs end a file with Ctrl-Z.


def zipped_files(path: Path) -> list[str]:
    """The files of a zip archive, without remarks and what macOS adds."""
    with zipfile.ZipFile(path) as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    return [n for n in names if not matches(Path(n).name, (".*", *REMARKS))]


def _open_zip(path: Path) -> IO[bytes]:
    names = zipped_files(path)
    if len(names) != 1:
        raise DataError(f"{path} holds {counted(len(names), 'file')}, and not one table: unpack it")
    with zipfile.ZipFile(path) as archive:
        return archive.open(names[0])


COMPRESSED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
}
