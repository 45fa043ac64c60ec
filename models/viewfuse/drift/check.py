"""Judge some rows by a summary: a change must be both real and large enough to matter."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np

from viewfuse.artifact.manifest import Manifest
from viewfuse.artifact.store import SUMMARY
from viewfuse.batch import Array, Batch
from viewfuse.drift.histogram import EDGES, Change, Histogram
from viewfuse.drift.readings import Measurement, Readings
from viewfuse.drift.summary import Summary
from viewfuse.drift.wording import Finding, bars, describe
from viewfuse.errors import ArtifactError

FALSE_ALARMS = 0.01
"""The chance that rows like the training rows show a change in any column."""
FEWEST_ROWS = 20
LEAST_SIZE, LEAST_GAP = 0.15, 0.01
"""Of Cohen's h, and of the difference in shares. A fifth of a deviation's shift has that h."""
LEAST_SCORE_SIZE = 0.4
"""A reference's scores are those of held-out rows, which the served model's follow only roughly."""
GROUP_FACTOR = 4.0
"""Times the usual size between groups. A new group is far from the rest in some of many columns."""
FILE_ROWS = 10_000
"""A longer file is judged by a random sample of about this many rows."""

Report = dict[str, Any]
"""As `viewfuse drift --json` prints it."""


class DriftCheck:
    def __init__(self, manifest: Manifest, summary: Summary) -> None:
        self.readings, self._summary = Readings(manifest.views, manifest.classes), summary
        tests = len(summary.histograms) * EDGES  # A column's ranges overlap, and count as fewer.
        self._real = NormalDist().inv_cdf(1 - FALSE_ALARMS / tests / 2)
        known = [own.between_groups.get("spread", 0) for own in summary.histograms]
        self._usual_spread = float(np.median(known))

    @classmethod
    def of(cls, manifest: Manifest, files: Mapping[str, bytes]) -> "DriftCheck | None":
        return cls(manifest, Summary.parse(files[SUMMARY])) if SUMMARY in files else None

    def sample(
        self, batch: Batch, outputs: Mapping[str, Array], weights: Array, total: int, seed: int
    ) -> Array:
        """The readings of these rows' part in an even sample of a file of `total` rows."""
        share = min(self.readings.rows_that_fit(FILE_ROWS) / max(total, 1), 1)
        kept = np.random.default_rng(seed).random(len(batch)) * weights.max() < share * weights
        return self.readings.of(
            batch.take(kept), {name: own[kept] for name, own in outputs.items()}
        )

    def judge(self, values: Array, *, plots: bool = False) -> Report:
        """`values` are the rows' readings, the latest last."""
        columns = zip(self.readings.each, self._summary.histograms, values.T, strict=True)
        *entries, classes = (self._entry(*own, plots) for own in columns)
        entries.sort(key=lambda entry: -entry["distance"])
        drifted = any(entry["drifted"] for entry in (*entries, classes))
        return {"rows": len(values), "drifted": drifted, "columns": entries, "classes": classes}

    def _entry(
        self, reading: Measurement, histogram: Histogram, values: Array, plots: bool
    ) -> Report:
        values, distance, findings = np.ascontiguousarray(values), 0.0, []
        for shares in histogram.compare(values) if len(values) >= FEWEST_ROWS else ():
            sizes, least = (
                shares.sizes(),
                self._least_size(reading, histogram, shares.change, len(values)),
            )
            distance = max(distance, float(sizes.max()) / math.pi)
            if sizes.max() > least:
                large = (sizes > least) & (np.abs(shares.gaps()) > LEAST_GAP)
                if (clear := large & (shares.evidence() > self._real)).any():
                    findings.append(Finding(shares, int((sizes * clear).argmax())))
        entry: Report = {
            "view": reading.view,
            "feature": reading.feature,
            "drifted": bool(findings),
            "distance": round(distance, 3),
            "change": describe(reading, histogram, values, findings),
        }
        return entry | ({"plot": bars(reading, histogram, values)} if plots and findings else {})

    def _least_size(
        self, reading: Measurement, histogram: Histogram, change: Change, rows: int
    ) -> float:
        blocks, between = self._summary.blocks, histogram.between_groups.get(change, 0)
        if change == "spread":  # A few groups can happen to be alike in one column.
            between = max(between, self._usual_spread)
        # Fewer rows than a block's have fewer groups, whose differences cancel less. Chance
        # adds to them, and h has a standard error of 1/√rows.
        between *= math.sqrt(min(max(blocks.rows / rows, 1), blocks.groups))
        own = LEAST_SCORE_SIZE if (reading.source, change) == ("score", "spread") else LEAST_SIZE
        return max(own, GROUP_FACTOR * between + 2 * bool(between) / math.sqrt(rows))


def no_summary(version: str) -> ArtifactError:
    return ArtifactError(
        f"version {version} has no summary of its training rows, so drift cannot be judged: train "
        "it again, or calibrate it on ordinary rows",
        code="no_summary",
    )


def drifted(report: Report) -> list[tuple[str, Report]]:
    """The entries that drifted, each with its name."""
    named = [
        (".".join(filter(None, (own["view"], own["feature"]))), own) for own in report["columns"]
    ]
    return [
        pair for pair in (*named, ("predicted classes", report["classes"])) if pair[1]["drifted"]
    ]
