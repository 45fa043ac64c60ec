"""Fit a stored model's thresholds again, on new labelled rows. Its probabilities do not change."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load
from torch import Tensor

from viewfuse import Predictor
from viewfuse.artifact.digests import (
    pack_site,
    parse_digests,
    read_digests,
    row_digests,
    unpack_site,
)
from viewfuse.artifact.manifest import FORMAT, Manifest
from viewfuse.artifact.migrations.graph import with_fills
from viewfuse.artifact.store import GRAPH, LEARNT, SITE, STATE, SUMMARY, Artifact, seal
from viewfuse.batch import Array, Batch
from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.labels import class_positions
from viewfuse.data.messages import listed
from viewfuse.data.source import Source
from viewfuse.data.weights import copies, weighting_note
from viewfuse.errors import DataError, SettingsError
from viewfuse.progress import Progress
from viewfuse.runtime.session import Session
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import VectorView
from viewfuse.scoring.chunks import decode_chunks
from viewfuse.scoring.runner import run_here
from viewfuse_training.calibration.fit import CalibrationRows, fit_head
from viewfuse_training.calibration.sets import rows_for_rates
from viewfuse_training.calibration.signals import Measures
from viewfuse_training.export.graph import with_head
from viewfuse_training.export.package import Trained, held_out_figures
from viewfuse_training.export.rehead import without_head
from viewfuse_training.export.summary import site_summary
from viewfuse_training.job import Rows
from viewfuse_training.prepare.duplicates import equal_by_chance, find_duplicates
from viewfuse_training.prepare.groups import NAMED, group_sample, named_keys
from viewfuse_training.prepare.sample import draw_sample
from viewfuse_training.prepare.scaler import vector_stem
from viewfuse_training.settings import Settings, parse_settings

CHANGEABLE = (
    *("ood_rate", "conflict_rate", "coverage", "coverage_by"),
    *("max_error", "min_recall", "costs"),
)
STEP_ROWS = 64
"""Through the graph at once: an image or text encoder can need megabytes for each row."""
MOST_COPIES = 20
"""For each weighted row, in the mean."""
MOST_LEARNT = 0.5
"""A smaller share of learnt rows may be chance, and gets only a warning."""
ROUNDING = 0.05
"""A row this much nearer to one training row than to the next is a copy of it."""
FAMILIAR_SCORE = 0.05
"""A view scores less than this on a ninth of new rows, and on most rows that it has learnt."""


def recalibrate(
    parent: Artifact, source: Source, changes: Mapping[str, Any], device: str, progress: Progress
) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest and files of a child of `parent`, with `changes` to its settings."""
    manifest = parent.manifest
    settings = _changed_settings(parent, changes)
    files = {role: parent.read(role) for role in manifest.files if parent.has(role)}
    if (manifest.files.keys() & {STATE, LEARNT}) - files.keys():
        progress.warn(
            f"the state of {parent.path} is not here, so the result cannot be updated, and nothing "
            "checks that these rows are new to the model. Its training rows would spoil every flag"
        )
    old = Predictor(manifest, files, device=device)
    batch, rows, weights = _read_rows(source, old.decoder, manifest, settings, progress)
    _check_unlearnt(parent, old, batch, rows, progress)
    batch = batch if manifest.graph_takes_gaps else with_fills(manifest.views, batch)[0]
    present, labels = rows.present, rows.labels
    groups = group_sample(rows, None, settings.near_copies, progress)
    scarce = present.sum(0) < rows_for_rates(settings)
    if names := [view.name for view, few in zip(manifest.views, scarce, strict=True) if few]:
        progress.warn(
            f"too few of these rows have the views {listed(names)}, so no flag, set or decision "
            "keeps its promise in a row that has one of them: add such rows, or send none"
        )
    if np.ptp(weights):
        progress.warn(weighting_note(weights))
        own = copies(weights, min(max(settings.sample_rows, len(batch)), MOST_COPIES * len(batch)))
        # A named group counts in full, where a set of mere copies would count once.
        batch, labels, groups = batch.take(own), labels[own], groups[own] | NAMED
    if settings.keep_state:
        files[SITE] = pack_site(batch, labels.numpy(), groups.numpy())
    child = manifest.model_copy(update={"format": FORMAT, "parent": manifest.version})
    return _with_new_head(child, files, batch, labels, groups, settings, device, progress)


def recalibrate_as_before(
    trained: Trained, parent: Artifact, device: str, progress: Progress
) -> Trained:
    """Set an update's thresholds on the rows that `calibrate` gave its parent, if there are any."""
    if SITE not in parent.manifest.files:
        return trained
    batch, labels, groups = unpack_site(parent.read(SITE))
    settings = parse_settings(trained.manifest.settings)
    unlearnt = ~np.isin(row_digests(batch), parse_digests(trained.files[LEARNT]))
    # Rows of few possible values equal learnt ones by chance, as they did before the update.
    if (earlier := read_digests(parent)) is not None:
        unlearnt |= np.isin(row_digests(batch), earlier)
    if unlearnt.sum() < rows_for_rates(settings):
        progress.warn(
            "this update has learnt the rows that `calibrate` was given, so the thresholds are now "
            "those of all training rows: calibrate again on other rows of that site"
        )
        return trained
    progress.note(
        f"setting the thresholds again, on {unlearnt.sum():,} rows that `calibrate` was given. The "
        "figures below are of those rows, and a class that they lack keeps its set's threshold"
    )
    batch, labels, groups = batch.take(unlearnt), labels[unlearnt], groups[unlearnt]
    files = trained.files | {SITE: pack_site(batch, labels, groups)}
    floors = trained.module.head.get_buffer("floors")
    keys = torch.tensor(labels), torch.tensor(groups)
    manifest, files = _with_new_head(
        trained.manifest, files, batch, *keys, settings, device, progress, floors
    )
    return replace(trained, manifest=manifest, files=files)


def _with_new_head(
    manifest: Manifest,
    files: dict[str, bytes],
    batch: Batch,
    labels: Tensor,
    groups: Tensor,
    settings: Settings,
    device: str,
    progress: Progress,
    floors: Tensor | None = None,
) -> tuple[Manifest, dict[str, bytes]]:
    present, body = torch.tensor(batch.present).float(), without_head(files[GRAPH], manifest)
    session = Session(body.SerializeToString(), batch.take(slice(1)), device)

    def measure(mask: Tensor) -> Measures:
        masked, starts = Batch(batch.inputs, mask.numpy() > 0), range(0, len(batch), STEP_ROWS)
        runs = [session.run(masked.take(slice(start, start + STEP_ROWS))) for start in starts]
        return Measures(
            *(torch.tensor(np.concatenate([r[n] for r in runs])) for n in Measures._fields)
        )

    weights = torch.tensor(manifest.figures["mean_view_weights"])
    counts = _counts(manifest, labels)
    sample = CalibrationRows(measure, present, labels, groups, weights, counts, floors)
    head, whole = fit_head(sample, manifest.classes, settings, progress), measure(present)
    files[GRAPH] = with_head(body, head, whole.take(slice(2)))
    figures = {name: value for name, value in manifest.figures.items() if name != "later_rows"}
    keys = np.column_stack([row_digests(batch), groups.numpy().astype(np.uint64)])
    repeats = np.unique(keys, axis=0, return_counts=True)[1]
    child = manifest.model_copy(
        update={
            "calibration": head.promises.model_copy(update={"rows": len(repeats)}),
            "settings": settings.model_dump(mode="json", exclude_none=True),
            "figures": figures | held_out_figures(head, whole, labels, groups),
        }
    )
    # Loading replays the parent's probes.
    predictor = Predictor(seal(child, files), files, device=device)
    # A weighted row's copies lie together, so this step takes each row at most once.
    even = slice(None, None, int(repeats.max()))
    named = groups.numpy()[even] if manifest.columns.group else None
    files[SUMMARY] = site_summary(predictor, batch.take(even), named, progress)
    return seal(child, files), files


def _counts(manifest: Manifest, labels: Tensor) -> Tensor:
    """Each class's training rows. Format 1 did not count them, so `labels` stand in there."""
    if counts := manifest.figures.get("class_counts"):
        return torch.tensor(counts)
    here = labels.bincount(minlength=len(manifest.classes))
    return here.where(here > 0, here.max())


def _changed_settings(parent: Artifact, changes: Mapping[str, Any]) -> Settings:
    """A file that training took may be given again, so settings that stay the same are allowed."""
    stored = parent.manifest.settings
    before = parse_settings(stored, f"the manifest of {parent.path}").model_dump()
    for key, value in changes.items():
        table = isinstance(value, dict) and key not in CHANGEABLE
        if key not in CHANGEABLE and (before[key] | value if table else value) != before[key]:
            raise SettingsError(
                f"calibrate cannot change '{key}', which needs a new training: it changes only "
                f"{', '.join(CHANGEABLE)}"
            )
    return parse_settings(stored | {key: changes[key] for key in CHANGEABLE if key in changes})


@torch.no_grad()
def _read_rows(
    source: Source, decoder: Decoder, manifest: Manifest, settings: Settings, progress: Progress
) -> tuple[Batch, Rows, Array]:
    """A sample of the ordinary rows, for the graph and for finding copies, and their weights."""
    rows = draw_sample(source, settings.sample_rows, settings.seed, run_here).sample
    for note in rows.notes:
        progress.repaired(note)
    assert rows.labels is not None
    positions = class_positions(rows.labels, manifest.classes)
    keep = positions >= 0
    if not keep.all():
        progress.repaired(
            f"{(~keep).sum():,} rows are left out, since the model has no class "
            f"{listed(np.unique(rows.labels[~keep]).tolist())}"
        )
    if (chosen := rows.traffic == 0).any():
        keep &= ~chosen
        progress.repaired(
            f"{chosen.sum():,} rows are left out, since they were kept for being flagged, "
            "or among unlabelled rows"
        )
    _need_rows(int(keep.sum()), settings)
    rows = rows.take(keep)
    pieces = list(decode_chunks([rows], decoder))
    for repair, count in sum((piece.repairs for piece in pieces[1:]), pieces[0].repairs).items():
        progress.repaired(f"{count:,} {repair}")
    batch, labels = Batch.join([piece.batch for piece in pieces]), torch.tensor(positions[keep])
    features = list(map(_comparable, manifest.views, batch.inputs))
    present, keys = torch.tensor(batch.present).float(), named_keys(rows.groups, len(rows))
    sample = Rows.without_gaps(
        features, present, labels, keys, torch.ones(len(rows), dtype=torch.bool)
    )
    repeats = find_duplicates(sample)[0]
    if repeats.any():
        progress.repaired(f"{int(repeats.sum()):,} rows repeat others exactly, and count once")
        _need_rows(int((~repeats).sum()), settings)
    return batch.take(~repeats.numpy()), sample.take(~repeats), rows.traffic[~repeats.numpy()]


def _comparable(spec: ViewSpec, inputs: Array) -> Tensor:
    """Copies show in pixels, tokens and a recording's statistics too, so no encoder need run."""
    if isinstance(spec, VectorView):
        return vector_stem(spec)(torch.tensor(inputs))
    return (
        torch.tensor(spec.as_points(inputs)).float()
        if inputs.dtype.kind == "f"
        else torch.tensor(inputs)
    )


def _need_rows(count: int, settings: Settings) -> None:
    if count < (needed := max(rows_for_rates(settings), 2)):
        raise DataError(
            f"these rates need {needed} different rows or more of the model's classes, and there "
            f"are {count}: label more rows",
            code="too_few_rows",
        )


def _share_in_state(parent: Artifact, rows: Rows, telling: Array) -> float:
    """Of the vectors that `telling` marks, those within rounding of one that the state holds."""
    state, near = load(parent.read(STATE)) if parent.has(STATE) else {}, [torch.zeros(0)]
    for view, spec in enumerate(parent.manifest.views):
        if state and isinstance(spec, VectorView):
            own, known = rows.features[view][telling[:, view]][:500], state[f"features.{view}"]
            nearest = torch.cdist(own.double(), torch.tensor(known).double()).topk(2, largest=False)
            near.append((nearest.values[:, 0] < ROUNDING * nearest.values[:, 1]).float())
    return float(torch.cat(near).mean().nan_to_num())


def _check_unlearnt(
    parent: Artifact, predictor: Predictor, batch: Batch, rows: Rows, progress: Progress
) -> None:
    """Thresholds from learnt rows would flag most new rows, and their sets would miss."""
    # Rows of few possible values repeat one another, and the training rows, by chance. So does
    # such a view, which therefore looks familiar in new rows too.
    digests, own = read_digests(parent), row_digests(batch)
    chance = 2 * (1 - len(np.unique(own)) / len(own))
    alone = (rows._replace(features=[features]) for features in rows.features)
    telling = batch.present & [not equal_by_chance(view) for view in alone]
    scores = predictor.run(batch)["view_ood_score"][telling]
    familiar = (scores < FAMILIAR_SCORE).sum() / max(len(scores), 1)
    learnt = familiar if digests is None else np.isin(own, digests).mean()
    if learnt > MOST_LEARNT > chance:
        raise DataError(
            f"the model seems to have learnt {learnt:.0%} of these rows, so they would make its "
            "thresholds far too sure: give rows that it was not trained on, or train again with "
            "the new settings",
            code="learnt_rows",
        )
    if max(familiar, _share_in_state(parent, rows, telling)) > MOST_LEARNT:
        progress.warn(
            "most of these rows lie far closer to the training rows than new rows do. If they are "
            "those rows, rounded or saved again, the flags will now fire on most new rows: "
            "calibrate on rows that the model was not trained on"
        )
    elif digests is not None and learnt > chance + 0.01:
        progress.warn(
            f"{learnt:.0%} of these rows equal rows that the model has learnt. Unless that is "
            "chance, remove them: they make the thresholds too sure"
        )
