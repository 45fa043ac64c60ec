from dataclasses import replace

import numpy as np
import pytest

from tests.support.synthetic import CLASSES, arrays, blobs
from viewfuse import Predictor
from viewfuse.artifact.digests import row_digests
from viewfuse.data.apply.datasets import align
from viewfuse.data.source import Source
from viewfuse.errors import DataError
from viewfuse_evaluation.compare import ClassChange, Contender, _verdict, compare
from viewfuse_evaluation.intervals import Change
from viewfuse_evaluation.report.comparison import summarise_comparison

ROWS = replace(blobs(300, seed=1), ids=np.array([f"r{row}" for row in range(300)]))


def contender(artifact, classes=CLASSES, rows=ROWS):
    """With other `classes`, the same model gives other labels."""
    predictor = Predictor.load(artifact, device="cpu", threads=1)
    predictor.manifest = predictor.manifest.model_copy(update={"classes": classes})
    return Contender(predictor, Source.of(rows))


def test_two_sound_models_are_not_told_apart_and_the_figures_are_their_own(
    mgp_artifact, etp_artifact
):
    models = contender(mgp_artifact), contender(etp_artifact)
    found = compare(*models)
    old, new = (model.predictor.predict(arrays(ROWS)) for model in models)
    assert (found.verdict, found.changed.rows) == ("unclear", (old.label != new.label).sum())
    assert found.figures["accuracy"].new == (new.label == ROWS.labels).mean()
    assert found.figures["ood_rate"].difference == pytest.approx(new.ood.mean() - old.ood.mean())


def test_swapped_classes_are_worse_and_their_rows_are_listed(mgp_artifact):
    sound, swapped = contender(mgp_artifact), contender(mgp_artifact, ("gull", "wren", "tern"))
    found = compare(sound, swapped)
    assert (found.verdict, compare(swapped, sound).verdict) == ("worse", "better")
    assert [own.label for own in found.by_class if own.recall.difference == 0] == ["gull"]
    assert found.by_class[-1].label == "gull"
    first = found.changed.examples[0]
    assert (first.id, first.label) == (ROWS.ids[first.row - 1], ROWS.labels[first.row - 1])
    assert first.label == first.old != first.new
    assert 190 < found.changed.spoilt <= found.changed.rows
    assert "clearly worse" in summarise_comparison(found)[0].title


def test_a_lost_class_outweighs_a_gain_in_accuracy(mgp_artifact):
    rows = ROWS.take((ROWS.labels != "gull") | (np.arange(300) < 60))
    old = contender(mgp_artifact, ("gull", "tern", "other"), rows)
    found = compare(old, contender(mgp_artifact, ("another", "tern", "wren"), rows))
    assert found.figures["accuracy"].interval[0] > 0
    assert (found.verdict, found.reasons) == ("worse", ["Its recall of 'gull' is lower."])
    assert found.figures["nll"].difference == 0
    assert "the old model has no class 'wren'" in found.notes[0]


def test_a_further_class_does_not_raise_the_nll_of_the_others(mgp_artifact):
    model = contender(mgp_artifact, rows=(rows := blobs(300, seed=1, spread=2)))
    found = compare(contender(mgp_artifact, ("other", "tern", "wren"), rows), model)
    answer, shared = model.predictor.predict(arrays(rows)), rows.labels != "gull"
    chances = answer.probabilities[shared, 1:]
    own = np.where(rows.labels[shared] == "tern", *chances.T) / chances.sum(axis=1)
    assert found.figures["nll"].new == pytest.approx(-np.log(own).mean(), rel=1e-4)


def test_a_recall_on_few_rows_cannot_change_by_more_than_all_of_it(mgp_artifact):
    model = contender(mgp_artifact, rows=ROWS.take(np.arange(6)))
    assert {own.recall.interval for own in compare(model, model).by_class} == {(-1, 1)}


def test_groups_count_whichever_model_was_trained_with_them(mgp_artifact):
    def interval(old_rows, new_rows):
        swapped = contender(mgp_artifact, ("gull", "wren", "tern"), new_rows)
        return compare(contender(mgp_artifact, rows=old_rows), swapped).figures["accuracy"].interval

    grouped = replace(ROWS, groups=ROWS.labels)
    assert interval(grouped, ROWS) == interval(ROWS, grouped) != interval(ROWS, ROWS)


def test_labels_that_neither_model_knows_are_refused(mgp_artifact):
    model = contender(mgp_artifact, rows=replace(ROWS, labels=np.arange(300)))
    with pytest.raises(DataError, match="no label is a class of either model"):
        compare(model, model)


def test_a_recall_counts_only_past_the_tolerance_or_below_its_floor():
    def recall(label, old, new):
        return ClassChange(
            label, 9000, Change(old, new, new - old, (new - old - 0.01, new - old + 0.01))
        )

    figures = {"accuracy": Change(0.587, 0.661, 0.074, (0.06, 0.09))}
    traded = [recall("kept", 0.95, 0.92), recall("cancelled", 0.1, 0.59)]
    assert _verdict(figures, traded, {})[0] == "better"
    assert _verdict(figures, traded, {"kept": 0.94})[0] == "worse"
    assert _verdict(figures, [recall("kept", 0.95, 0.85)], {})[0] == "worse"


def test_learnt_rows_and_chosen_rows_are_left_out(mgp_artifact):
    model = contender(mgp_artifact, rows=replace(ROWS, sampled=np.arange(300) < 250))
    learnt = row_digests(align(ROWS.take(slice(100)), model.predictor.decoder).batch)
    assert compare(model, model._replace(learnt=learnt)).rows == 150
    met = contender(mgp_artifact, rows=ROWS.take(slice(100)))._replace(learnt=learnt)
    assert [compare(met, met, only_unlearnt=only).rows for only in (False, True)] == [100, 0]
