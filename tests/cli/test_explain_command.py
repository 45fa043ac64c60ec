import json
from pathlib import Path

from tests.support.command import assert_refused, viewfuse
from viewfuse import Predictor

MODEL = Path(__file__).parents[1] / "formats" / "1" / "etp"
TABLE = """id,sound.0,sound.1,sound.2,note
r1,0.5,-1.25,2,perhaps a wren
r2,1.5,0.25,-2,perhaps a gull
"""


def test_a_file_is_explained_as_its_rows_are_in_python(tmp_path):
    (tmp_path / "rows.csv").write_text(TABLE)
    result = viewfuse("explain", MODEL, tmp_path / "rows.csv", "--top", 3)
    assert result.returncode == 0, result.stderr
    rows = [
        {"id": "r1", "sound": [0.5, -1.25, 2], "note": "perhaps a wren"},
        {"id": "r2", "sound": [1.5, 0.25, -2], "note": "perhaps a gull"},
    ]
    expected = Predictor.load(MODEL).explain(rows, top=3)
    assert list(map(json.loads, result.stdout.splitlines())) == expected


def test_out_may_lie_in_the_folder_that_is_read(tmp_path):
    (tmp_path / "rows.csv").write_text(TABLE)
    for name in ("why.jsonl", "again.jsonl"):
        result = viewfuse("explain", MODEL, tmp_path, "--out", tmp_path / name)
        assert "wrote 2 explanations" in result.stderr
        assert "note.wren" in result.stderr
    refused = viewfuse("explain", MODEL, tmp_path, "--out", tmp_path / "rows.csv")
    assert_refused(refused, "--out: expected a file that ends in .jsonl")
