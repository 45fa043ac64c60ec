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

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
_CONTROL = re.compile(rb"[\x00-\x08]")


def read_utf8(path: Path, encoding: str | None, allowance: Allowance) -> tuple[bytes, list[str]]:
    """The content with no byte-order mark, and a note if the encoding had to be guessed."""
    with damage_named(path, "a text table"):
        content = _read(path, allowance)
    declared = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    encoding = declared or encoding or _utf16_order(content[:4096])
    notes = []
    try:
        content = _recode(content, encoding or "utf-8")
    except UnicodeError as error:
        start = getattr(error, "start", 0)
        if _CONTROL.search(content[:4096]) and not encoding:
            raise _not_text(path) from error
        if encoding or _UTF8_LETTER.search(content, 0, start) or _undefined_in_cp1252(content):
            row = content.count(b"\n", 0, start) + 1
            raise DataError(
                f"{path}, row {row:,}: the text is not valid {encoding or 'UTF-8'}: "
                "name the file's encoding with --encoding"
            ) from error
        content = _recode(content, "cp1252")
        notes.append(f"{path} is not UTF-8, and was read as Windows-1252 (see --encoding)")
    if _CONTROL.search(content[:4096]):
        raise _not_text(path)
    # DOS programs end a file with Ctrl-Z.
    return content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a"), notes


def _read(path: Path, allowance: Allowance) -> bytes:
    opener = COMPRESSED.get(path.suffix.lower())
    if opener is None:
        return path.read_bytes()
    # These formats declare no size that can be trusted. Measuring first keeps none of a bomb.
    with opener(path) as file:
        while block := file.read(2**20):
            allowance.spend(len(block), path)
    with opener(path) as file:
        return file.read()


def _recode(content: bytes, encoding: str) -> bytes:
    if encoding != "utf-8":
        return content.decode(encoding).encode()
    if not content.isascii():
        content.decode()
    return content


def _utf16_order(start: bytes) -> str | None:
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) <= len(start) // 4 or min(even, odd) > len(start) // 16:
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


def _undefined_in_cp1252(content: bytes) -> bool:
    return any(byte in content for byte in b"\x81\x8d\x8f\x90\x9d")


def _not_text(path: Path) -> DataError:
    return DataError(f"{path} is damaged or is not a text table: it holds binary data")
