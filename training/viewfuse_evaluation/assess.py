"""Evaluate a model on a user's labelled rows."""

from dataclasses import replace

import numpy as np

from viewfuse import Predictor
from viewfuse.artifact.manifest import Manifest
from viewfuse.batch import Array
from viewfuse.data.messages import counted
from viewfuse.data.source import Source
from viewfuse.errors import DataError
from viewfuse.progress import Progress
from viewfuse_evaluation import findings
from viewfuse_evaluation.drivers import Drivers
from viewfuse_evaluation.figures import (
    class_findings,
    overall_figures,
    risk_figures,
    slice_findings,
    view_figures,
)
from viewfuse_evaluation.intervals import FEW_GROUPS, Figures, Jackknife
from viewfuse_evaluation.leakage import Leakage, Traffic
from viewfuse_evaluation.metrics import Tally
from viewfuse_evaluation.promises import (
    advise,
    calibration_counts,
    judge,
    suspect_view,
    worst_first,
)
from viewfuse_evaluation.protocols import MOST_CHOICES, Ablation, Protocols, Strangeness
from viewfuse_evaluation.ranking import risk_at
from viewfuse_evaluation.scan import Scan, StrangeRows, read_pieces, rows_that_fit, some
from viewfuse_evaluation.slices import Slices

SAMPLE_ROWS, NOISY_ROWS = 1000, 8000
"""The default sample, and the most rows scored at one level of noise if the sample is smaller."""
MEDIA_SAMPLE_ROWS, MEDIA_NOISY_ROWS = 200, 400
"""The same for a model with an image or text view, whose rows cost far more."""

COVERAGES = np.arange(1, 101) / 100
SCORE_EDGES = np.arange(26) / 5
"""An OOD score is −log₁₀ of a tail chance, so the last bin holds rows rarer than 1 in 100,000."""


def assess(
    predictor: Predictor,
    source: Source,
    *,
    ood: Source | None = None,
    slices: Slices | None = None,
    learnt: Array | None = None,
    sample_rows: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> findings.Evaluation:
    """Score every row of `source` and of `ood`, and run the protocols on a sample of `source`.

    `learnt` holds the digests of the model's training rows.
    """
    progress, manifest = progress or Progress(), predictor.manifest
    sample_rows = default_sample(manifest) if sample_rows is None else sample_rows
    scan, strange = Scan(manifest.classes, manifest.views, sample_rows, seed), StrangeRows(seed)
    notes, traffic, readings = list[str](), Traffic.of(source), []
    leakage, step = Leakage(traffic, learnt, manifest), rows_that_fit(manifest.views)
    drivers, start = Drivers(predictor, sample_rows, seed), 0
    for rows, batch in read_pieces(predictor, source, "the data", progress, notes):
        places, start = np.arange(start, start + len(rows)), start + len(rows)
        outputs, counts = predictor.run(batch), traffic.counts[places]
        drivers.add(batch, counts > 0)
        if predictor.drift:
            readings.append(
                predictor.drift.sample(batch, outputs, rows.traffic, source.rows, places[0])
            )
        if traffic.copied and rows.groups is None:
            rows = replace(rows, groups=places)
        if counts.any():
            leakage.add(batch.take(counts > 0))
        copies = np.arange(len(rows)).repeat(counts)
        for own in (copies[first : first + step] for first in range(0, len(copies), step)):
            answers = {name: values[own] for name, values in outputs.items()}
            scan.add(
                rows.take(own),
                batch.take(own),
                answers,
                slices.positions[places[own]] if slices else None,
            )
    notes += _notes_on_labels(scan)
    if ood is not None:
        for _, batch in read_pieces(predictor, ood, "the OOD data", progress, notes):
            strange.add(predictor.run(batch))

    protocols = scan.protocols(predictor, seed, progress, traffic.copied)
    found = conclude(
        scan,
        manifest,
        protocols,
        notes,
        strange=strange,
        slices=slices,
        seed=seed,
        copied=traffic.copied,
    )
    drift = predictor.drift.judge(np.concatenate(readings)) if predictor.drift else None
    return leakage.qualify(replace(found, drivers=drivers.ranking(progress), drift=drift))


def default_sample(manifest: Manifest) -> int:
    return MEDIA_SAMPLE_ROWS if _has_media(manifest) else SAMPLE_ROWS


def conclude(
    scan: Scan,
    manifest: Manifest,
    protocols: Protocols | None,
    notes: list[str],
    *,
    strange: StrangeRows | None = None,
    slices: Slices | None = None,
    seed: int = 0,
    copied: bool = False,
) -> findings.Evaluation:
    """The findings of a finished scan, and of the protocols, which are run here."""
    strange = strange or StrangeRows(seed)
    kinds = {"data": scan.known, "unseen_classes": scan.unseen, "ood": strange}
    robustness, ablations = None, [Ablation(None, None)] * len(manifest.views)
    if protocols is not None:
        robustness = _robustness(
            protocols, MEDIA_NOISY_ROWS if _has_media(manifest) else NOISY_ROWS
        )
        each_view = protocols.progress.track(range(len(ablations)), "each view")
        ablations = list(map(protocols.ablation, each_view))
        kinds["far_ood"] = Strangeness(protocols.far_outputs)

    rows, classes = scan.answers(), tuple(scan.classes)
    jackknife = Jackknife.of(len(rows), rows.groups, seed, copied)
    views = {
        spec.name: _view_findings(scan, view, ablations[view], view_figures(rows, view, jackknife))
        for view, spec in enumerate(manifest.views)
    }
    by = None
    if slices is not None:
        by = findings.Slicing(slices.column, slice_findings(rows, slices.names, classes, jackknife))
    rates = {name: max(v.ood_rate or 0, v.conflict_rate or 0) for name, v in views.items()}
    if suspect := suspect_view(rates, manifest.calibration.ood_rate):
        notes = [
            *notes,
            f"check the view '{suspect}': it is flagged in {rates[suspect]:.0%} of its rows, far "
            "more often than the others",
        ]
    counts = dict.fromkeys(classes, 0.0) | calibration_counts(manifest)
    promises = judge(rows, counts, manifest.calibration, jackknife)
    grouped = manifest.columns.group is not None
    risk = risk_at(scan.tally.right, scan.tally.wrong, COVERAGES)
    return findings.Evaluation(
        version=manifest.version,
        method=manifest.method,
        classes=classes,
        promised=manifest.calibration,
        promises=worst_first(advise(promise, suspect, grouped) for promise in promises),
        clean=scan.tally.metrics(),
        figures=overall_figures(rows, jackknife),
        groups=jackknife.count if jackknife.grouped and not copied else None,
        by_class=class_findings(rows, classes, jackknife),
        by=by,
        reliability=_reliability(scan.tally),
        confusion=scan.confusion.tolist(),
        risk_coverage=findings.RiskCoverage(
            COVERAGES.tolist(), risk.tolist(), float(risk.mean()), risk_figures(rows, jackknife)
        ),
        views=views,
        protocols=robustness,
        unseen_classes=scan.unseen.detection(scan, jackknife),
        ood=strange.detection(scan, jackknife),
        ood_histogram=_histogram(kinds),
        notes=notes + _notes_on_intervals(len(rows), scan.known.rows, jackknife),
    )


def _has_media(manifest: Manifest) -> bool:
    return any(spec.kind != "vector" for spec in manifest.views)


def _notes_on_intervals(kept: int, rows: int, jackknife: Jackknife) -> list[str]:
    notes = []
    if kept < rows:
        notes.append(
            f"the verdicts, and the figures that have an interval, come from a random {kept:,} of "
            f"the {rows:,} rows"
        )
    if jackknife.grouped and jackknife.count < FEW_GROUPS:
        notes.append(
            f"the rows come from only {counted(jackknife.count, 'group')}, so other groups may "
            "well fall outside the intervals"
        )
    return notes


def _notes_on_labels(scan: Scan) -> list[str]:
    if not scan.known.rows:
        raise DataError(
            f"no label is a class of the model: expected {some(scan.classes)}, "
            f"got {some(scan.unseen_labels)}",
            code="unknown_labels",
        )
    if not scan.unseen.rows:
        return []
    total = scan.known.rows + scan.unseen.rows
    return [
        f"{scan.unseen.rows:,} of {total:,} rows have a class that the model has never seen "
        f"({some(scan.unseen_labels)}), and count only as strange rows. Counted as errors, they "
        f"would bring the accuracy to {scan.confusion.trace() / total:.2%}"
    ]


def _robustness(run: Protocols, noisy_rows: int) -> findings.Robustness:
    choices = min(max(noisy_rows // len(run.labels), 1), MOST_CHOICES)
    return findings.Robustness(
        clean=run.clean(),
        noise=run.noise(most_choices=choices),
        missing_views=run.missing(),
        conflict=run.conflict(),
        far_ood=run.far_ood(),
        faults=run.faults(),
    )


def _reliability(tally: Tally) -> list[findings.Bin]:
    bins = np.stack([tally.bin_rows, tally.bin_confidence, tally.bin_hits], axis=1).tolist()
    return [findings.Bin(int(n), confidence / n, hits / n) for n, confidence, hits in bins if n]


def _view_findings(
    scan: Scan, view: int, ablation: Ablation, figures: Figures
) -> findings.ViewFindings:
    rows = int(scan.view_rows[view])
    return findings.ViewFindings(
        rows=rows,
        weight=float(scan.view_weights[view]) / rows if rows else None,
        ood_rate=float(scan.view_ood[view]) / rows if rows else None,
        conflict_rate=float(scan.view_conflict[view]) / rows if rows else None,
        alone=ablation.alone,
        left_out=ablation.left_out,
        figures=figures,
    )


def _histogram(kinds: dict[str, Strangeness]) -> findings.ScoreHistogram:
    counts = {}
    for name, kind in kinds.items():
        if kind.rows:
            place = np.digitize(kind.ood_score.values, SCORE_EDGES[1:])
            sums = np.bincount(place, kind.ood_score.counts, len(SCORE_EDGES))
            counts[name] = sums.astype(int).tolist()
    return findings.ScoreHistogram(SCORE_EDGES.tolist(), counts)
