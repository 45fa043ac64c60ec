"""Train once for each fold, and evaluate the answers for the rows that each model did not see."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from viewfuse import Predictions, Predictor
from viewfuse.batch import Array, Batch
from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import class_positions
from viewfuse.data.source import Source
from viewfuse.predictions import FIELDS, LABELS
from viewfuse.progress import Progress
from viewfuse.schema.record import Label
from viewfuse_evaluation.assess import conclude, default_sample
from viewfuse_evaluation.findings import CrossValidation, Evaluation
from viewfuse_evaluation.intervals import Change, Jackknife
from viewfuse_evaluation.leakage import Leakage, Traffic
from viewfuse_evaluation.metrics import row_scores
from viewfuse_evaluation.protocols import Protocols
from viewfuse_evaluation.scan import Scan, labels_of, read_pieces, some
from viewfuse_evaluation.slices import Slices
from viewfuse_evaluation.validation.baseline import logistic_probabilities
from viewfuse_evaluation.validation.folds import group_keys, make_folds
from viewfuse_training import pipeline
from viewfuse_training.settings import Settings


class Validated(NamedTuple):
    found: Evaluation
    answers: Predictions
    """The out-of-fold answers, in the order of the rows."""
    rows: Array
    """The positions of those rows. With times, the first period has no answers."""


class _OnceEach(Progress):
    """Passes on each warning once, though every fold's training repeats it, and draws no bars."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._said = progress, set[str]()

    def repaired(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.warn(text)


def validate(
    rows: Dataset,
    settings: Settings,
    folds: int,
    *,
    slices: Slices | None = None,
    sample_rows: int | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Validated:
    progress, notes, seed = progress or Progress(), list(rows.notes), settings.seed
    distinct, truth = np.unique(labels_of(rows), return_inverse=True)
    classes, keys = tuple(distinct.tolist()), group_keys(rows, truth, settings)
    splits, quiet = make_folds(truth, keys, rows.times, folds, seed), _OnceEach(progress)
    held = [test for _, test in splits]
    judged = np.sort(np.concatenate(held))
    rows = replace(rows, notes=(), times=None)
    traffic = Traffic.of(Source.of(replace(rows, weights=None)))
    leakage, fair = Leakage(traffic), traffic.counts > 0
    scan, protocols, pieces, unlearnt, recalls = None, None, [], set[Label](), []
    for learnt, test in progress.track(splits, f"training {folds} folds"):
        training = rows.take(learnt)
        predictor = pipeline.train(training, settings, device=device, progress=quiet).predictor()
        unlearnt |= set(distinct[truth[test]].tolist()) - set(predictor.classes)
        recalls.append(predictor.manifest.calibration.min_recall)
        own = replace(rows.take(test), groups=None if keys is None else keys[test])
        if scan is None:
            manifest = predictor.manifest
            scan = Scan(classes, manifest.views, 0, seed)
            size = default_sample(manifest) if sample_rows is None else sample_rows
            protocols = _protocols(predictor, own.take(fair[test]), size, seed, progress)
        start = 0
        for part, batch in read_pieces(predictor, Source.of(own), "a fold", quiet, []):
            outputs = _for_all_classes(predictor.run(batch), predictor.classes, classes)
            places, start = test[start : start + len(part)], start + len(part)
            pieces.append(outputs | {"present": batch.present})
            if (kept := fair[places]).any():
                counted = {name: values[kept] for name, values in outputs.items()}
                within = slices.positions[places[kept]] if slices else None
                scan.add(part.take(kept), batch.take(kept), counted, within)
    assert scan is not None
    order = np.concatenate(held).argsort()
    outputs = {name: np.concatenate([piece[name] for piece in pieces])[order] for name in pieces[0]}
    present = outputs.pop("present")
    baseline = logistic_probabilities(rows, truth, held, [learnt for learnt, _ in splits])
    baseline = None if baseline is None else baseline[judged]
    accuracies = [
        float((outputs["label"][np.searchsorted(judged, own)] == truth[own]).mean())
        if len(own)
        else None
        for own in (test[fair[test]] for test in held)
    ]
    jackknife = Jackknife.of(len(rows), keys, seed).take(judged)
    truth, fair, ordered = truth[judged], fair[judged], len(judged) < len(rows)

    if ordered:
        notes.append(
            f"each of {folds} periods is judged by a model of the rows before it, so the first "
            f"{len(rows) - len(judged):,} rows have no answers"
        )
    if unlearnt:
        where = "the first" if ordered else "all the"
        notes.append(
            f"{where} rows of {some(sorted(unlearnt))} fall in one fold, whose model cannot learn "
            "them: they count as errors"
        )
    if protocols:
        notes.append("the robustness protocols and the faults were tried on the first fold alone")
    if keys is not None and rows.groups is None and not ordered:
        notes.append("some rows are copies or near copies of others, and share their fold")
    if settings.costs or settings.min_recall:
        likeliest = outputs["probabilities"].argmax(axis=1)
        notes.append(
            "costs and min_recall move the model's labels, and not the baseline's: the model's "
            f"likeliest class has an accuracy of {(likeliest == truth)[fair].mean():.2%}"
        )
    # Each fold's rows back another recall, and only the lowest is promised by every model.
    lowest = {label: min(own.get(label, 0) for own in recalls) for label in recalls[0]}
    promised = manifest.calibration.model_copy(update={"min_recall": lowest})
    manifest = manifest.model_copy(update={"calibration": promised})
    found = leakage.qualify(conclude(scan, manifest, protocols, notes, slices=slices, seed=seed))
    summary = CrossValidation(accuracies, _against(baseline, outputs, truth, fair, jackknife))
    views = [spec.name for spec in manifest.views]
    answers = Predictions.from_outputs(outputs, present, classes, views)
    return Validated(replace(found, validation=summary), answers, judged)


def _protocols(
    predictor: Predictor, rows: Dataset, size: int, seed: int, progress: Progress
) -> Protocols | None:
    truth = class_positions(labels_of(rows), predictor.classes)
    chosen = np.random.default_rng(seed).permutation(np.flatnonzero(truth >= 0))[:size]
    if not len(chosen):
        return None
    pieces = read_pieces(predictor, Source.of(rows.take(chosen)), "a sample", Progress(), [])
    batch = Batch.join([batch for _, batch in pieces])
    jackknife = Jackknife.of(len(rows), rows.groups, seed).take(chosen)
    views = predictor.manifest.views
    return Protocols(predictor.run, views, batch, truth[chosen], seed, progress, jackknife)


def _for_all_classes(
    outputs: Mapping[str, Array], own: Sequence[Label], classes: Sequence[Label]
) -> dict[str, Array]:
    """A fold's outputs, with a column of zeros for each class that its model did not meet."""
    places, widened = class_positions(own, classes), dict(outputs)
    for name in (field.name for field in FIELDS if field.form in ("per_class", "class_mask")):
        widened[name] = np.zeros((len(outputs[name]), len(classes)), outputs[name].dtype)
        widened[name][:, places] = outputs[name]
    return widened | {name: places[outputs[name]] for name in LABELS}


def _against(
    baseline: Array | None,
    outputs: Mapping[str, Array],
    truth: Array,
    fair: Array,
    jackknife: Jackknife,
) -> dict[str, Change] | None:
    if baseline is None:
        return None
    right = baseline.argmax(axis=1) == truth, outputs["label"] == truth
    # With each row weighed by how rare its class is, the mean of `right` is the mean recall.
    counts = np.bincount(truth, fair)
    weights = fair.sum() / np.count_nonzero(counts) / counts[truth].clip(1)
    values = {
        "accuracy": right,
        "balanced_accuracy": [weights * hits for hits in right],
        "nll": [row_scores(p, truth).nll for p in (baseline, outputs["probabilities"])],
    }
    change = jackknife.take(fair).change
    return {name: c for name, (old, new) in values.items() if (c := change(old[fair], new[fair]))}
