"""Evaluate a model on a user's labelled rows."""

import numpy as np

from viewfuse import Predictor
from viewfuse.data.source import Source
from viewfuse.errors import DataError
from viewfuse_training.evaluation import findings
from viewfuse_training.evaluation.metrics import Tally
from viewfuse_training.evaluation.protocols import MOST_CHOICES, Ablation, Protocols, Strangeness
from viewfuse_training.evaluation.ranking import risk_at
from viewfuse_training.evaluation.scan import Scan, read_pieces, some
from viewfuse_training.progress import Progress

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
    sample_rows: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> findings.Evaluation:
    """Score every row of `source` and of `ood`, and run the protocols on a sample of `source`."""
    progress, manifest = progress or Progress(), predictor.manifest
    has_media = any(spec.kind != "vector" for spec in manifest.views)
    if sample_rows is None:
        sample_rows = MEDIA_SAMPLE_ROWS if has_media else SAMPLE_ROWS
    scan, strange = Scan(predictor, sample_rows, seed), Strangeness()
    notes: list[str] = []
    for batch, labels in read_pieces(predictor, source, "the data", progress, notes):
        scan.add(batch, labels, predictor.run(batch))
    notes += _notes_on_labels(scan)
    if ood is not None:
        for batch, _ in read_pieces(predictor, ood, "the OOD data", progress, notes):
            strange.add(predictor.run(batch))

    kinds = {"data": scan.known, "unseen_classes": scan.unseen, "ood": strange}
    robustness, ablations = None, [Ablation(None, None)] * len(manifest.views)
    if (sample := scan.sample.batch) is not None:
        run = Protocols(predictor.run, manifest.views, sample, scan.sample.labels, seed, progress)
        robustness = _robustness(run, MEDIA_NOISY_ROWS if has_media else NOISY_ROWS)
        ablations = [run.ablation(v) for v in progress.track(range(len(ablations)), "each view")]
        kinds["far_ood"] = Strangeness(run.far_outputs)

    risk = risk_at(scan.tally.right, scan.tally.wrong, COVERAGES)
    return findings.Evaluation(
        version=manifest.version,
        method=manifest.method,
        classes=manifest.classes,
        promised=manifest.calibration,
        clean=scan.tally.metrics(),
        reliability=_reliability(scan.tally),
        confusion=scan.confusion.tolist(),
        class_coverage=[
            int(covered) / int(rows) if rows else None
            for covered, rows in zip(scan.covered, scan.confusion.sum(axis=1), strict=True)
        ],
        risk_coverage=findings.RiskCoverage(COVERAGES.tolist(), risk.tolist(), float(risk.mean())),
        views={
            name: _view_findings(scan, view, ablations[view])
            for view, name in enumerate(predictor.view_names)
        },
        protocols=robustness,
        unseen_classes=scan.unseen.against(scan.known) if scan.unseen.rows else None,
        ood=strange.against(scan.known) if strange.rows else None,
        ood_histogram=_histogram(kinds),
        notes=notes,
    )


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


def _view_findings(scan: Scan, view: int, ablation: Ablation) -> findings.ViewFindings:
    rows = int(scan.view_rows[view])
    return findings.ViewFindings(
        rows=rows,
        weight=float(scan.view_weights[view]) / rows if rows else None,
        ood_rate=float(scan.view_ood[view]) / rows if rows else None,
        conflict_rate=float(scan.view_conflict[view]) / rows if rows else None,
        alone=ablation.alone,
        left_out=ablation.left_out,
    )


def _histogram(kinds: dict[str, Strangeness]) -> findings.Histogram:
    counts = {}
    for name, kind in kinds.items():
        if kind.rows:
            place = np.digitize(kind.ood_score.values, SCORE_EDGES[1:])
            sums = np.bincount(place, kind.ood_score.counts, len(SCORE_EDGES))
            counts[name] = sums.astype(int).tolist()
    return findings.Histogram(SCORE_EDGES.tolist(), counts)
