"""The report of `viewfuse evaluate`, as a browser lays it out."""

import base64
import re
from dataclasses import replace

import pytest

from tests.support.synthetic import blobs
from viewfuse import Predictor
from viewfuse.data.source import Source
from viewfuse_evaluation.assess import assess
from viewfuse_evaluation.report.page import render

SMALLEST_PRINT = 10


@pytest.fixture(scope="module")
def report(mgp_artifact):
    predictor = Predictor.load(mgp_artifact, device="cpu", threads=1)
    found = assess(predictor, Source.of(blobs(60, seed=1, spread=2)), sample_rows=20)
    classes = tuple(f"a_long_name_without_any_spaces_{name}" for name in found.classes)
    by_class = [replace(own, label=c) for own, c in zip(found.by_class, classes, strict=True)]
    return render(replace(found, classes=classes, by_class=by_class), "birds")


@pytest.mark.parametrize("width", [390, 980, 1280])
def test_no_cell_is_cut_off_and_the_plots_can_be_read(page, report, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(report)
    overflows = "all => all.map(one => one.scrollWidth - one.clientWidth)"
    assert max(page.eval_on_selector_all("html, section, td", overflows)) == 0
    for source, shown in page.eval_on_selector_all("img", "all => all.map(i => [i.src, i.width])"):
        svg = base64.b64decode(source.partition(",")[2]).decode()
        drawn = float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
        sizes = [float(size) for size in re.findall(r"font(?:-size)?: ([\d.]+)px", svg)]
        assert min(sizes) * shown / drawn >= SMALLEST_PRINT
