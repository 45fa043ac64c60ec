from pathlib import Path

import pytest

from tests.formats.record import rows
from tests.support.synthetic import arrays
from viewfuse import Predictor
from viewfuse.data.source import Source
from viewfuse.explain.ranking import FeatureRanking
from viewfuse_evaluation.assess import assess
from viewfuse_evaluation.report.tables import details


def test_the_report_ranks_the_features_of_its_rows_words_included():
    predictor = Predictor.load(Path(__file__).parents[1] / "formats/2/etp", device="cpu", threads=1)
    data = rows("etp", 10, seed=5)
    found = assess(predictor, Source.of(data))
    expected = FeatureRanking(predictor.explain(arrays(data), top=99)).summary(15)
    assert found.to_json()["drivers"]["features"] == [
        pytest.approx(f) for f in expected["features"]
    ]
    (table,) = (table for table in details(found) if table.title.startswith("Features"))
    assert [row[0] for row in table.rows] == [f["feature"] for f in expected["features"]]
    assert "note" in [row[1] for row in table.rows]
    assert assess(predictor, Source.of(data), sample_rows=0).drivers is None
