"""From a text file's bytes to its cells: encodings, quotes, and the guard against formulas."""

import codecs
import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.data.samples import assert_refused, read, write
from viewfuse.data.limits import Allowance
from viewfuse.data.options import Reading, ReadOptions
from viewfuse.data.read.detect import read_table
from viewfuse.errors import DataError, SettingsError
from viewfuse.scoring.writers import as_text
from viewfuse_training.settings import read_settings

PETS = "label,a.x\ndog,1.5\nкошка,2.5\n"


def table_of(path, content, **options):
    reading = Reading(ReadOptions(**options))
    return read_table(write(path / "a.csv", content), reading, Allowance(1), as_written=True)


def written(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize(("encoding", "row"), [("cp1251", 3), ("utf-16-le", 1)])
def test_another_encoding_needs_the_option(tmp_path, encoding, row):
    path = write(tmp_path / "a.csv", PETS.encode(encoding))
    assert_refused(path, f"a.csv, row {row}", "--encoding", encoding)
    assert read(path, encoding=encoding).labels.tolist() == ["dog", "кошка"]


def test_the_option_wins_over_a_byte_order_mark(tmp_path):
    path = write(tmp_path / "a.csv", codecs.BOM_UTF8 + PETS.encode("cp1251"))
    assert_refused(path, "row 3", "--encoding")
    assert read(path, encoding="cp1251").labels.tolist() == ["dog", "кошка"]


def test_settings_are_never_read_in_a_guessed_encoding(tmp_path):
    text = 'seed = 1\n[costs]\n"кошка" = 2\n'
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert read_settings(write(tmp_path / "a.toml", text.encode(encoding))).costs == {
            "кошка": 2
        }
    with pytest.raises(SettingsError, match=r"row 3: .* save the file as UTF-8"):
        read_settings(write(tmp_path / "a.toml", text.encode("cp1251")))


def test_single_quotes_count_only_around_a_whole_cell(tmp_path):
    cells = {
        "'high'": "high",
        " 'a, b'": "a, b",
        "'it''s \"so\"'": 'it\'s "so"',
        "'it\\'s'": "it's",
        "'Tis so": "'Tis so",
        "the birds'": "the birds'",
        "'a' or 'b'": "'a' or 'b'",
        "\"x,'y',z\"": "x,'y',z",
    }
    table = table_of(tmp_path, "'id','label'\n" + "".join(f"7,{cell}\n" for cell in cells))
    assert table["label"].to_pylist() == list(cells.values())


@pytest.mark.parametrize("ending", ["", "# The rows are not regular\n"])
def test_the_guard_against_formulas_is_undone(tmp_path, ending):
    texts = ["+ve", "-ve", "=1+1", "@home", " =1", "\t", "'+ve", "''=", "'-5", "-5", "'a'", "'"]
    guarded = as_text(np.array(["+x", *texts]))
    assert guarded[:3] == ["'+x", "'+ve", "'-ve"]
    content = written(zip(["id", *range(len(texts))], guarded, strict=True), quoting=csv.QUOTE_ALL)
    assert table_of(tmp_path, content + ending)["+x"].to_pylist() == texts


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('ab,;"\n é', max_size=6), min_size=1, max_size=8), st.booleans())
def test_cells_and_lines_are_those_that_python_wrote(tmp_path_factory, texts, regular):
    rows = [["id", "label"], *([f"r{n}", f"x{text}"] for n, text in enumerate(texts))]
    content = written(rows) + ("" if regular else "# end\n")
    table = table_of(tmp_path_factory.getbasetemp(), content, delimiter=",")
    assert table["label"].to_pylist() == [label for _, label in rows[1:]]
    assert table.line(len(texts) - 1) == written(rows[:-1]).count("\n") + 1


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [("x", "expected 2 cells, got 1"), ('x,"open', "a quote is not closed"), ("x,\0", "binary")],
)
def test_a_fault_far_down_is_named_by_its_line(tmp_path, fault, phrase):
    sound = 'r,"two\r\nlines"\r\n\r\n' * 10_000
    with pytest.raises(DataError, match=f"row 30,002: .*{phrase}"):
        table_of(tmp_path, f"id,label\r\n{sound}{fault}\r\n{sound}")
