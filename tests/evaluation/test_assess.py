import base64
import json
import re
import tracemalloc
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics as reference

from tests.support.synthetic import CLASSES, arrays, blobs, dataset_of
from viewfuse import Predictor
from viewfuse.artifact.digests import met_digests, read_digests
from viewfuse.artifact.store import Artifact, write_artifact
from viewfuse.data.dataset import Dataset
from viewfuse.data.source import Source
from viewfuse.errors import DataError, SettingsError
from viewfuse.progress import Progress
from viewfuse_evaluation import scan
from viewfuse_evaluation.assess import assess
from viewfuse_evaluation.figures import SliceFindings
from viewfuse_evaluation.findings import Slicing
from viewfuse_evaluation.promises import calibration_counts
from viewfuse_evaluation.report.page import check_destination, render, write_report
from viewfuse_evaluation.report.tables import summarise
from viewfuse_evaluation.slices import Slices
from viewfuse_training.pipeline import train
from viewfuse_training.recalibration import recalibrate
from viewfuse_training.settings import parse_settings


@pytest.fixture(scope="module")
def predictor(mgp_artifact):
    return Predictor.load(mgp_artifact, device="cpu", threads=1)


@pytest.fixture(scope="module")
def rows():
    return blobs(300, seed=1, spread=1.4)


@pytest.fixture(scope="module")
def found(predictor, rows):
    strange = Source.of(replace(blobs(80, seed=2, spread=2.5), labels=None))
    return assess(predictor, Source.of(rows), ood=strange, sample_rows=60)


def text_of(found):
    return str(summarise(found))


def test_figures_agree_with_scikit_learn_on_the_predictions(predictor, rows, found):
    answers = predictor.predict(arrays(rows))
    strange = predictor.predict(arrays(blobs(80, seed=2, spread=2.5)))
    assert 0.5 < found.clean.accuracy == (answers.label == rows.labels).mean() < 1
    # Given float32, scikit-learn would clip at 1e-7.
    p = answers.probabilities.astype(float).clip(1e-12)
    nll = reference.log_loss(rows.labels, p / p.sum(axis=1, keepdims=True))
    assert found.clean.nll == pytest.approx(nll, rel=1e-5)
    assert found.confusion == reference.confusion_matrix(rows.labels, answers.label).tolist()
    assert found.risk_coverage.risk[-1] == pytest.approx(1 - found.clean.accuracy)
    scores = np.concatenate([answers.ood_score, strange.ood_score])
    assert found.ood.auroc == pytest.approx(reference.roc_auc_score(np.arange(380) >= 300, scores))
    assert found.ood.flagged == strange.ood.mean()
    assert [view.weight for view in found.views.values()] == pytest.approx(
        answers.view_weights.mean(axis=0), rel=1e-4
    )
    assert [view.conflict_rate for view in found.views.values()] == pytest.approx(
        answers.view_conflict.mean(axis=0)
    )
    covered = [answers.prediction_set[rows.labels == c, k].mean() for k, c in enumerate(CLASSES)]
    assert [own.figures["coverage"].value for own in found.by_class] == covered
    counts = found.ood_histogram.counts
    assert {kind: sum(c) for kind, c in counts.items()} == {"data": 300, "ood": 80, "far_ood": 60}


def parts_with_figures(found):
    run, views = found.protocols, found.views.values()
    ablations = [part for view in views for part in (view.alone, view.left_out)]
    protocols = [run.clean, run.noise, run.missing_views, run.conflict, run.far_ood]
    return [*views, *ablations, *protocols, *run.faults.values(), found.ood]


def test_the_figures_of_views_protocols_and_faults_come_again_with_intervals(found):
    for part in parts_with_figures(found):
        plain = {name: v for name, v in vars(part).items() if isinstance(v, float)}
        assert plain.keys() - {"ece_floor"} <= part.figures.keys()
        for name in plain.keys() & part.figures.keys():
            value, (low, high) = part.figures[name].value, part.figures[name].interval
            assert low <= value == pytest.approx(plain[name], abs=1e-5), (part, name)
            assert value <= high > low
    risks = [estimate.value for estimate in found.risk_coverage.figures.values()]
    assert risks == pytest.approx(np.take(found.risk_coverage.risk, [99, 94, 89, 79, 69, 49]))


def test_json_gives_each_figure_once_and_its_interval_beside_it(found):
    text = json.dumps(found.to_json() | {"drivers": None})
    assert '"figures"' not in text
    assert '"value"' not in text
    whole = json.loads(text)
    frozen, first = whole["protocols"]["faults"]["frozen"], whole["by_class"][0]
    for part, figures in (
        (whole, found.figures),
        (frozen, found.protocols.faults["frozen"].figures),
        (first, found.by_class[0].figures),
    ):
        assert part["intervals"] == {name: list(e.interval) for name, e in figures.items()}
        for name, estimate in figures.items():
            assert part[name] == pytest.approx(estimate.value, abs=1e-5)
    assert whole["risk_coverage"].keys() == {"coverage", "risk", "area", "intervals"}


def test_their_intervals_are_wider_where_the_rows_of_a_group_are_alike(predictor, rows):
    owners = np.arange(120) % 12
    alone, grouped = (
        assess(predictor, Source.of(replace(rows.take(owners), groups=groups)), sample_rows=100)
        for groups in (None, owners)
    )

    def widths(found):
        view, run = found.views["sound"], found.protocols
        figures = view.figures["weight"], view.alone.figures["nll"], run.clean.figures["nll"]
        return np.array([np.ptp(estimate.interval) for estimate in figures])

    assert (widths(grouped) > 2 * widths(alone)).all()


def test_the_sample_is_stated(found):
    assert (found.clean.rows, found.protocols.clean.rows) == (300, 60)
    assert "sample of 60 of the 300 rows" in text_of(found)
    assert f"all views give {found.protocols.clean.accuracy:.2%}" in text_of(found)


def test_pieces_do_not_change_the_figures(predictor, rows, found, monkeypatch):
    monkeypatch.setattr(scan, "PIECE_ROWS", 64)
    pieces = assess(predictor, Source.of(rows), sample_rows=60)
    assert pieces.confusion == found.confusion
    assert pieces.clean.nll == pytest.approx(found.clean.nll, rel=1e-4)
    assert pieces.protocols.noise.accuracy == pytest.approx(found.protocols.noise.accuracy)


def test_the_sample_is_even_and_keeps_rows_with_their_labels():
    sample = scan.Sample(1000, seed=0)
    for index in np.split(np.arange(20_000), 40):
        sample.add({"inputs": index[:, None], "labels": index})
    inputs, labels = sample.columns.values()
    assert np.array_equal(inputs[:, 0], labels)
    assert (np.diff(labels) > 0).all()
    assert np.bincount(labels // 5000) == pytest.approx([250] * 4, abs=45)


@dataclass(frozen=True)
class GeneratedPart:
    rows: int
    name: str = "generated"

    def chunks(self):
        return (blobs(1000, seed=seed) for seed in range(self.rows // 1000))


def test_memory_does_not_grow_with_the_rows(predictor, monkeypatch):
    monkeypatch.setattr("viewfuse_evaluation.ranking.MOST_VALUES", 1000)
    monkeypatch.setattr(scan, "ANSWER_ROWS", 1000)
    monkeypatch.setattr("viewfuse.drift.check.FILE_ROWS", 1000)
    peaks = []
    for count in (3000, 15_000):
        tracemalloc.start()
        found = assess(predictor, Source((GeneratedPart(count),)), sample_rows=5)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found.clean.rows == count
    assert "a random 1,000 of the 15,000 rows" in found.notes[-1]
    assert peaks[1] < 1.15 * peaks[0]


def test_unseen_classes_are_counted_apart_and_named(predictor):
    rows = blobs(120, seed=1, classes=(*CLASSES, "kiwi"))
    labels = np.char.upper(rows.labels)
    found = assess(predictor, Source.of(replace(rows, labels=labels)), sample_rows=0)
    assert (found.clean.rows, found.unseen_classes.rows, found.protocols) == (90, 30, None)
    assert found.unseen_classes.figures["auroc"].value == pytest.approx(found.unseen_classes.auroc)
    assert "30 of 120 rows" in found.notes[0]
    assert "'KIWI'" in found.notes[0]
    assert f"{found.clean.accuracy * 0.75:.2%}" in found.notes[0]


def test_a_broken_view_is_named_in_a_note_and_in_the_advice(predictor):
    rows = blobs(300, seed=1)
    wrong_unit = arrays(rows) | {"image": 1000 * arrays(rows)["image"]}
    mislabelled = np.where(np.arange(300) < 100, "gull", rows.labels)
    found = assess(predictor, Source.of(dataset_of(wrong_unit, mislabelled)), sample_rows=0)
    assert "check the view 'image': it is flagged in 100%" in found.notes[0]
    assert "Check the view 'image'" in found.promises[0].advice
    assert found.to_json()["verdict"] == summarise(found)[0].rows[0][1] == "broken"


def test_a_class_with_too_few_calibration_rows_is_shown_as_promised_nothing(predictor, monkeypatch):
    figures = predictor.manifest.figures
    assert sum(figures["held_out_counts"]) == predictor.manifest.calibration.rows
    monkeypatch.setitem(figures, "held_out_counts", [90, 90, 5])
    rows = blobs(300, seed=1)
    mislabelled = replace(rows, labels=np.where(np.arange(300) < 100, "wren", rows.labels))
    verdict, advice, *_ = summarise(assess(predictor, Source.of(mislabelled), sample_rows=0))
    assert ["Set coverage of wren", "unclear", "nothing"] in [row[:3] for row in verdict.rows]
    assert "Label more rows" in dict(advice.rows)["Set coverage of wren"]
    monkeypatch.delitem(figures, "held_out_counts")
    assert list(calibration_counts(predictor.manifest).values()) == figures["class_counts"]


@pytest.mark.parametrize("artifact", ["mgp_artifact", "etp_artifact"])
def test_rows_that_the_model_has_learnt_are_counted_and_prove_no_promise(artifact, request):
    path = request.getfixturevalue(artifact)
    predictor, learnt = Predictor.load(path, device="cpu"), read_digests(Artifact.open(path))
    single = {name: values.astype(np.float32) for name, values in arrays(blobs()).items()}
    old = dataset_of(single, blobs().labels).take(slice(200))
    for rows, count in ((Dataset.join([blobs(600, seed=1), old]), 200), (blobs(800, seed=1), 0)):
        found = assess(predictor, Source.of(rows), learnt=learnt, sample_rows=0)
        assert found.learnt_rows == count
        assert any("has learnt 200 of these 800 rows" in note for note in found.notes) == bool(
            count
        )
        assert any(promise.verdict == "kept" for promise in found.promises) != bool(count)


def test_no_promise_is_kept_on_a_large_training_set_or_on_the_rows_of_calibrate(tmp_path):
    old, site = blobs(3000), blobs(600, seed=1)
    parent = train(old, parse_settings({"sample_rows": 200}), device="cpu").save(tmp_path)
    child = write_artifact(tmp_path, *recalibrate(parent, Source.of(site), {}, "cpu", Progress()))
    predictor, met = Predictor.load(tmp_path, device="cpu"), met_digests(child)
    for rows, is_new in ((old, False), (site, False), (blobs(800, seed=2), True)):
        found = assess(predictor, Source.of(rows), learnt=met, sample_rows=0)
        assert any(promise.verdict == "kept" for promise in found.promises) == is_new


def test_rows_that_were_kept_for_their_flag_do_not_count_as_ordinary_ones(predictor):
    ordinary = blobs(100, seed=1)
    rows = Dataset.join([blobs(100, seed=2, spread=6), ordinary])
    slices = Slices("half", ["strange", "ordinary"], np.arange(200) // 100)
    drawn = Source.of(replace(rows, sampled=np.arange(200) >= 100))
    found = assess(predictor, drawn, slices=slices, sample_rows=0)
    assert found.clean.ood_rate == predictor.predict(arrays(ordinary)).ood.mean()
    assert [(part.name, part.rows) for part in found.by.slices] == [("ordinary", 100)]
    few = assess(predictor, Source.of(replace(rows, sampled=np.arange(200) >= 195)), sample_rows=0)
    assert (few.clean.rows, {promise.verdict for promise in few.promises}) == (200, {"unclear"})


def test_labels_that_all_miss_the_classes_are_refused(predictor, rows):
    with pytest.raises(DataError, match=r"expected 'gull', 'tern', 'wren', got 0, 1, .* others"):
        assess(predictor, Source.of(replace(rows, labels=np.arange(300))))


def test_no_rows_are_refused(predictor, rows):
    with pytest.raises(DataError, match="the data has no rows"):
        assess(predictor, Source.of(rows.take(slice(0))))


def test_one_row_with_one_view_still_gives_json_tables_and_a_page(predictor, rows):
    only = dataset_of({"sound": arrays(rows)["sound"][:1]}, rows.labels[:1])
    found = assess(predictor, Source.of(only))
    fields = json.loads(json.dumps(found.to_json(), allow_nan=False))
    assert fields["rows"] == fields["views"]["sound"]["weight"] == 1
    assert fields["views"]["image"]["alone"] is fields["conflict_rate"] is None
    assert "need rows with two views" in render(found, "one row")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_a_page_that_loads_nothing(found):
    classes, views = (
        ("<script>x</script>", r"$\nope{$", "鷗\x1b[2J\u202e"),
        ("_first", "$a$ & <b>", "{x}"),
    )
    weights = dict(zip(views, found.protocols.noise.weight_by_level.values(), strict=True))
    renamed = replace(
        found,
        classes=classes,
        by_class=[replace(own, label=c) for own, c in zip(found.by_class, classes, strict=True)],
        by=Slicing("<b>by</b>", [SliceFindings("<b>slice</b>", 1, found.figures, [])]),
        promises=[replace(found.promises[0], name="coverage.<b>", advice="<b>advice</b>")],
        views=dict(zip(views, found.views.values(), strict=True)),
        protocols=replace(
            found.protocols, noise=replace(found.protocols.noise, weight_by_level=weights)
        ),
        notes=["<b>note</b>"],
    )
    page = Page(render(renamed, "<b>title</b>"))
    shown = {*classes[:2], r"鷗\x1b[2J\u202e", *views}
    assert not page.tags & {"script", "b", "link"}
    assert shown | {"<b>note</b>", "<b>title</b>", "<b>slice</b>"} <= set(page.texts)
    assert len(page.links) == 8
    plots = [
        base64.b64decode(re.fullmatch("data:image/svg.xml;base64,(.*)", s)[1]) for s in page.links
    ]
    assert shown <= {text for svg in plots for text in ElementTree.fromstring(svg).itertext()}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("rows.npz", "ends in .html"), ("absent/r.html", "absent"), ("folder.html", "is a folder")],
)
def test_a_bad_report_path_is_refused(tmp_path, name, cause):
    (tmp_path / "folder.html").mkdir()
    with pytest.raises(SettingsError, match=cause):
        check_destination(tmp_path / name)


def test_a_report_that_cannot_be_written_leaves_nothing_behind(tmp_path):
    with pytest.raises(SettingsError, match="cannot write the report"):
        write_report(tmp_path / f"{'x' * 300}.html", "page")
    assert not list(tmp_path.iterdir())
