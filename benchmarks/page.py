"""The tables between `<!-- NAME -->` and `<!-- /NAME -->` in a Markdown page."""

import os
import re
from pathlib import Path

_SECTION = re.compile(r"<!-- (\w+) -->(.*?)<!-- /\1 -->", re.DOTALL)
_TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)


def read_cells(page: Path):
    """Each cell by its table's first heading, its row's first cell and its column's heading."""
    cells = {}
    for _, section in _SECTION.findall(page.read_text(encoding="utf-8")):
        for text in _TABLE.findall(section):
            header, _, *rows = (
                [cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()
            )
            for row in rows:
                for column, cell in zip(header, row, strict=True):
                    cells[header[0], row[0], column] = cell
    return cells


def rewrite(page: Path, sections):
    """Replace each section for which there is a text, and the file in one step."""

    def replace(match):
        text = sections.get(match[1])
        return f"<!-- {match[1]} -->\n{text}\n<!-- /{match[1]} -->" if text else match[0]

    partial = page.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(_SECTION.sub(replace, page.read_text(encoding="utf-8")), encoding="utf-8")
    partial.replace(page)
