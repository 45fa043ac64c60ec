"""Each way of saving a table gives the clean file's result, as a wide table and in a folder."""

import datetime as dt
import gzip
import re
import unicodedata

import numpy as np
import openpyxl
import pytest

from tests.models.data.samples import (
    AUDIO,
    IDS,
    PHOTO,
    SPECS,
    as_text,
    assert_clean,
    assert_refused,
    folder_rows,
    noted,
    read,
    wide_rows,
    write,
)
from viewfuse.data.limits import Allowance
from viewfuse.data.options import Reading, ReadOptions
from viewfuse.data.read.detect import read_table
from viewfuse.data.table import column_of


def cells(change, rows, first=0):
    return rows[:first] + [[change(cell) for cell in row] for row in rows[first:]]


def commas(rows):
    return cells(lambda cell: cell.replace(".", ","), rows, 1)


def quoted(rows):
    return cells(lambda cell: f'"{cell}"', rows)


def indexed(rows, name, first):
    return [[name, *rows[0]]] + [[str(n), *row] for n, row in enumerate(rows[1:], first)]


def padding(rows):
    return [""] * (len(rows[0]) - 1)


FORMS = {
    "clean": as_text,
    "semicolons": lambda rows: as_text(rows, ";"),
    "semicolons and decimal commas": lambda rows: as_text(commas(rows), ";"),
    "tabs and decimal commas": lambda rows: as_text(commas(rows), "\t"),
    "quoted decimal commas": lambda rows: as_text(quoted(commas(rows))),
    "pipes": lambda rows: as_text(rows, "|"),
    "excel's sep line": lambda rows: "sep=;\r\n" + as_text(rows, ";"),
    "bom": lambda rows: as_text(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: as_text(rows, "\t", "\r\n").encode("utf-16"),
    "utf-32": lambda rows: as_text(rows).encode("utf-32"),
    "single quotes": lambda rows: as_text(cells(lambda cell: f"'{cell}'", rows)),
    "decomposed accents": lambda rows: unicodedata.normalize("NFD", as_text(rows)),
    "crlf": lambda rows: as_text(rows, newline="\r\n"),
    "cr": lambda rows: as_text(rows, newline="\r"),
    "no last newline": lambda rows: as_text(rows).rstrip(),
    "title": lambda rows: "Spring survey\n" + as_text(rows),
    "title with a comma": lambda rows: "Spring survey, 2024\n\n" + as_text(rows),
    "padded titles": lambda rows: as_text(
        [["Spring survey", *padding(rows)], ["", *padding(rows)], ["2024", *padding(rows)], *rows]
    ),
    "comments": lambda rows: "# made by, for, of\n" + as_text(rows) + "# end\n",
    "blank lines": lambda rows: "\n\n" + as_text(rows, newline="\n\n") + "  \n",
    "empty rows": lambda rows: as_text(
        [*rows[:4], ["", *padding(rows)], *rows[4:], ["", *padding(rows)]]
    ),
    "stray spaces": lambda rows: as_text(cells(lambda cell: f" {cell}  ", rows)),
    "spaces before quotes": lambda rows: as_text(quoted(rows), ", "),
    "upper case header": lambda rows: as_text([[c.upper() for c in rows[0]], *rows[1:]]),
    "a label in other case": lambda rows: as_text(rows).replace("wren", "WREN", 2),
    "trailing delimiter": lambda rows: as_text(rows, newline=",\n"),
    "trailing delimiter below the header": lambda rows: (
        as_text(rows[:1]) + as_text(rows[1:], newline=",\n")
    ),
    "empty first column": lambda rows: as_text([["", *row] for row in rows]),
    "pandas index": lambda rows: as_text(indexed(rows, "", 0)),
    "pandas index saved twice": lambda rows: as_text(
        indexed(indexed(rows, "Unnamed: 0", 0), "", 0)
    ),
    "reset index": lambda rows: as_text(indexed(rows, "index", 0)),
    "r write.csv": lambda rows: as_text(quoted(indexed(rows, "", 1))),
    "r write.table": lambda rows: as_text(quoted([rows[0], *indexed(rows, "", 1)[1:]]), "\t"),
    "exponents": lambda rows: re.sub(r"(\d\.\d+)", r"\1E+00", as_text(rows)),
    "unicode minus": lambda rows: as_text(rows).replace("-", "−"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_wide_table(tmp_path, form):
    path = write(tmp_path / "birds.csv", FORMS[form](wide_rows()))
    assert_clean(read(path))
    assert_clean(read(path, "evaluate", SPECS))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("changed", [("audio",), ("labels",), ("audio", "photo", "labels")])
def test_a_folder(tmp_path, form, changed):
    for name, rows in folder_rows().items():
        write(tmp_path / f"{name}.csv", FORMS[form if name in changed else "clean"](rows))
    assert_clean(read(tmp_path))


@pytest.mark.parametrize("ids", [IDS, list(range(1, 25)), list(range(700, 220, -20))])
@pytest.mark.parametrize("changed", [("audio",), ("labels",), ("audio", "photo", "labels")])
@pytest.mark.parametrize("title", ["", "Spring survey\n"])
def test_a_folder_with_no_header(tmp_path, ids, changed, title):
    for name, rows in folder_rows(ids).items():
        write(tmp_path / f"{name}.csv", title + as_text(rows[name in changed :]))
    assert_clean(read(tmp_path), ids)
    assert_clean(read(tmp_path, "evaluate", SPECS), ids)


def test_a_wide_table_with_no_header_goes_by_column_numbers(tmp_path):
    path = write(tmp_path / "birds.csv", wide_rows()[1:])
    assert_refused(path, "no header", "--label")
    assert_clean(read(path, label="2", view=("audio=3-5", "photo=6,7")))
    assert_clean(read(path, "evaluate", SPECS, label="2"))
    assert_refused(path, "no header", "--ignore", purpose="predict", views=SPECS)


def test_files_saved_by_numpy(tmp_path):
    np.savetxt(tmp_path / "audio.txt", AUDIO, header="low mid high")
    np.savetxt(tmp_path / "photo.csv", PHOTO, delimiter=",")
    np.savetxt(tmp_path / "labels.txt", np.arange(24) % 3)
    assert_clean(read(tmp_path), None, [0, 1, 2] * 8)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_columns_aligned_with_spaces(tmp_path, newline):
    aligned = as_text(cells(lambda cell: f"{cell:^12}", wide_rows()), " ", newline)
    assert_clean(read(write(tmp_path / "a.txt", aligned)))


def test_a_compressed_table(tmp_path):
    assert_clean(read(write(tmp_path / "a.csv.gz", gzip.compress(as_text(wide_rows()).encode()))))


@pytest.mark.parametrize(
    "word", ["", "NA", " na ", "N/A", "NaN", "null", "#DIV/0!", "None", "-", "?"]
)
@pytest.mark.parametrize("row", [1, 20])
def test_words_for_an_empty_cell(tmp_path, word, row):
    rows = wide_rows()
    rows[row][3] = word
    expected = AUDIO.copy()
    expected[row - 1, 1] = np.nan
    view = read(write(tmp_path / "birds.csv", rows)).views["audio"]
    np.testing.assert_array_equal(view.values, expected)


def save_workbook(path, sheets, **states):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = states.get(name, "visible")
        for row in rows:
            sheet.append([float(c) if re.fullmatch(r"-?[\d.]+", c) else c or None for c in row])
    book.save(path)
    return path


def test_a_workbook_with_a_title_a_margin_and_a_sheet_of_remarks(tmp_path):
    rows = [["Spring survey"], [], *(["", *row] for row in wide_rows())]
    dataset = read(save_workbook(tmp_path / "a.xlsx", {"Notes": [["Made in May"]], "Data": rows}))
    assert_clean(dataset)
    assert noted(dataset, "read the sheet 'Data'")


def test_a_workbook_with_two_tables_needs_a_choice_and_names_its_cells(tmp_path):
    faulty = wide_rows()
    faulty[6][2] = "lost"
    path = save_workbook(tmp_path / "a.xlsx", {"Old": faulty, "New": wide_rows()})
    assert_refused(path, "'Old', 'New'", "--sheet")
    assert_clean(read(path, sheet="new"))
    assert_refused(path, "sheet 'Old', row 7, column 'audio.low'", sheet="Old")


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_if_it_is_asked_for(tmp_path, state):
    sheets = {"Data": wide_rows(), "labels": wide_rows()[:7]}
    path = save_workbook(tmp_path / "a.xlsx", sheets, labels=state)
    assert_clean(dataset := read(path))
    assert noted(dataset, "left out the sheets 'labels'")
    assert len(read(path, sheet="labels")) == 6


@pytest.mark.parametrize(
    "values",
    [
        [dt.date(2024, 3, day) for day in range(1, 9)],
        [dt.datetime(2024, 3, 1, hour, 30, 5) for hour in range(8)],
        [dt.time(hour, 15) for hour in range(8)],
        [dt.timedelta(hours=7 * hours, seconds=1) for hours in range(8)],
    ],
)
def test_dates_and_durations_in_a_workbook(tmp_path, values):
    def table_under(*header):
        book = openpyxl.Workbook()
        for row in [*header, *([value, n / 4, n / 8] for n, value in enumerate(values))]:
            book.active.append(row)
        book.save(tmp_path / "a.xlsx")
        return read_table(tmp_path / "a.xlsx", Reading(ReadOptions()), Allowance(1))

    table = table_under(["when", 2019, dt.date(2024, 1, 31)])
    assert table.names == ["when", "2019", "2024-01-31"]
    assert table["when"].to_pylist() == column_of(values).to_pylist()
    assert table_under(["when", 2019, 2020]).names == ["when", "2019", "2020"]
    assert len(table_under()) == len(values)


def test_a_folder_of_every_format(tmp_path):
    pandas = pytest.importorskip("pandas")
    tables = folder_rows(list(range(101, 125)))
    save_workbook(tmp_path / "labels.xlsx", {"Sheet1": tables["labels"]})
    frame = pandas.DataFrame(tables["audio"][1:], columns=tables["audio"][0]).astype(float)
    frame.set_index("id").to_parquet(tmp_path / "audio.parquet")
    np.save(tmp_path / "photo.npy", PHOTO)
    write(tmp_path / "README.txt", "Birds, by view")
    write(tmp_path / "~$labels.xlsx", b"lock")
    dataset = read(tmp_path)
    assert_clean(dataset, list(range(101, 125)))
    assert noted(dataset, "photo.npy: took the rows to be in the order of")


def test_a_workbook_with_numbers_typed_as_text(tmp_path):
    book = openpyxl.Workbook()
    for row in (["label", "a.x", "a.y"], ["u", "2,5", "3.108"], ["v", 1.234, "7"], ["u", "0,5", 2]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    values = read(tmp_path / "a.xlsx").views["a"].values
    assert values.tolist() == [[2.5, 3108], [1.234, 7], [0.5, 2]]


def test_a_header_of_0_from_pandas_is_told_by_the_other_tables(tmp_path):
    write(tmp_path / "labels.csv", "0\n" + "0\n1\n2\n" * 8)
    write(tmp_path / "counts.csv", "0,1\n" + "5,3\n5,4\n" * 12)
    assert_refused(tmp_path, "counts.csv, row 1", "--header or --no-header")
    np.save(tmp_path / "audio.npy", AUDIO)
    dataset = read(tmp_path)
    assert dataset.labels.tolist() == [0, 1, 2] * 8
    assert dataset.views["counts"].values.tolist() == [[5, 3], [5, 4]] * 12
