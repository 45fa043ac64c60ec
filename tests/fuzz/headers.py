"""Fuzz the reader of CSV headers. It needs `pip install atheris`, and is not part of the tests.

    python -m tests.fuzz.headers -max_total_time=300

Any file must give a table or a ViewfuseError.
"""

import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["viewfuse"]):
    from viewfuse import ViewfuseError
    from viewfuse.data import ReadOptions, read_dataset
    from viewfuse.data.limits import Allowance
    from viewfuse.data.options import Reading
    from viewfuse.data.read.csv import read_delimited

FOLDER = tempfile.TemporaryDirectory()
FILE = Path(FOLDER.name, "table.csv")
CELLS = [
    *("", "0", "1", "2", "3", "1.5", "2,5", "-7", "1e999", "12%", "NA", "²", "400", "410"),
    *("id", "label", "a", "b", "a.x", "b.y", "Unnamed: 0", "A title", "# note", "#", "sep=;"),
    *('"', '""', '"a\nb"', " ", "\0", "\ufeff", "\x1c"),
]
OPTIONS = {
    "header": [True, False],
    "skip_rows": [0, 1, 2, 50],
    "transpose": [True],
    "delimiter": [",", " "],
    "decimal": [","],
    "label": ["1", "a"],
}


def text_of(data):
    """Rows of telling cells, which are repeated so that the reader sees a body of data."""
    delimiter, width = data.PickValueInList(list(",;\t| ")), data.ConsumeIntInRange(1, 6)
    lines = []
    for _ in range(data.ConsumeIntInRange(1, 6)):
        count = max(0, width + data.PickValueInList([0, 0, 0, 0, -1, 1, -6, 3]))
        line = delimiter.join(data.PickValueInList(CELLS) for _ in range(count))
        lines += [line] * data.PickValueInList([1, 1, 1, 2, 6])
    return data.PickValueInList(["\n", "\r\n", "\r"]).join(lines).encode()


def fuzz(content):
    data = atheris.FuzzedDataProvider(content)
    names = [data.PickValueInList(list(OPTIONS)) for _ in range(data.ConsumeIntInRange(0, 2))]
    options = {name: data.PickValueInList(OPTIONS[name]) for name in names}
    purpose = data.PickValueInList(["predict", "train"])
    text = data.ConsumeBytes(200) if data.ConsumeIntInRange(0, 7) == 7 else text_of(data)
    FILE.write_bytes(text)
    try:
        with suppress(ViewfuseError):
            read_delimited(FILE, Reading(ReadOptions(**options), purpose), Allowance(1), False)
            if data.ConsumeIntInRange(0, 3) == 3:  # The steps after the header are far slower.
                read_dataset(FILE, ReadOptions(**options), purpose=purpose)
    except Exception as error:
        error.add_note(f"file {text!r}, options {options}, to {purpose}")
        raise


warnings.simplefilter("error", RuntimeWarning)
atheris.Setup(sys.argv, fuzz)
atheris.Fuzz()
