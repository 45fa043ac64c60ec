"""From a source of rows to a method's `Job`."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from viewfuse.data.apply.decoder import Decoder
from viewfuse.data.dataset import Dataset
from viewfuse.data.labels import class_positions, normalise_labels
from viewfuse.data.source import Source
from viewfuse.errors import DataError
from viewfuse.progress import Progress
from viewfuse.schema.record import Label
from viewfuse.schema.views.base import ViewSpec
from viewfuse.schema.views.vector import VectorView
from viewfuse.scoring.chunks import decode_chunks
from viewfuse.scoring.runner import Runner, run_here
from viewfuse_training.devices import training_device
from viewfuse_training.job import Job, Rows
from viewfuse_training.prepare.duplicates import find_duplicates
from viewfuse_training.prepare.groups import check_groups, group_sample
from viewfuse_training.prepare.growth import Known
from viewfuse_training.prepare.rows import Preprocessor
from viewfuse_training.prepare.sample import draw_sample
from viewfuse_training.prepare.specs import infer_specs, report_scaling
from viewfuse_training.settings import Settings

FEWEST_SAMPLED = 20
"""With fewer rows there is no threshold for a rate of 5%."""


@dataclass(frozen=True)
class Prepared:
    job: Job
    preprocessor: Preprocessor
    drawn: Dataset
    """The sample as it was read."""
    kept: Tensor
    """The position in `drawn` of each row of `job.sample`."""
    counts: Tensor
    """The rows of each class in the whole source, with copies once."""
    known: Known | None


def prepare(
    source: Source,
    settings: Settings,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    runner: Runner = run_here,
    known: Known | None = None,
) -> Prepared:
    progress = progress or Progress()
    target = training_device(device, progress)
    draw = draw_sample(source, settings.sample_rows, settings.seed, runner)
    for note in draw.sample.notes:
        progress.repaired(note)
    classes = _classes(list(draw.counts), known)
    known = known and known.with_categories(draw.sample, progress)
    decoder = known.decoder if known else _decoder(draw.sample, settings)
    progress.note(_summary(source.rows, decoder.views, draw.counts))
    preprocessor = Preprocessor(decoder, classes, target)
    starts = list(accumulate((part.rows for part in source.parts), initial=0))
    streamed = len(draw.sample) < source.rows
    try:
        sample, repairs = preprocessor.rows(draw.sample, progress)
    except DataError:
        if streamed:
            # A row's place in the sample means nothing to the user, so find it in the source.
            for _ in decode_chunks(source.chunks(), decoder):
                pass
        raise
    if streamed and (repairs or not draw.complete):
        counted = runner(preprocessor.repairs, list(zip(source.parts, starts, strict=False)))
        repairs = sum(progress.track(counted, "checking rows", len(source.parts)), Counter[str]())
    for repair, count in repairs.items():
        progress.repaired(f"{count:,} {repair}")
    for spec in () if known else decoder.views:
        if isinstance(spec, VectorView):
            report_scaling(spec, draw.sample.views[spec.name], progress)

    old = known.sample if known else None
    places = torch.tensor(class_positions(normalise_labels(list(draw.counts)), classes))
    counts = places.bincount(torch.tensor([*draw.counts.values()]).double(), len(classes))
    duplicates, keys = find_duplicates(sample, old)
    if duplicates.all():
        raise DataError("the model has already learnt every one of these rows")
    if repeated := int(duplicates.sum()):
        among = f", in a sample of {len(duplicates):,} rows" if streamed else ""
        progress.repaired(f"{repeated:,} rows repeat others exactly, and count once{among}")
        counts -= sample.labels[duplicates].bincount(minlength=len(classes))
        sample = sample.take(~duplicates)
    sample = sample._replace(groups=group_sample(sample, old, settings.near_copies, progress))
    sample = _with_enough_sampled(sample, old, progress)
    grouped = draw.sample.groups is not None
    if grouped and not known:
        check_groups(sample, classes, progress)

    rest = [
        partial(preprocessor.rest, part, taken, start, keys)
        for part, taken, start in zip(source.parts, draw.taken, starts, strict=False)
        if len(taken) < part.rows
    ]
    rows = source.rows - repeated
    job = Job(
        decoder.views, len(classes), sample, rest, rows, settings, target, progress, runner, grouped
    )
    return Prepared(job, preprocessor, draw.sample, (~duplicates).nonzero()[:, 0], counts, known)


def _with_enough_sampled(sample: Rows, old: Rows | None, progress: Progress) -> Rows:
    """Say what becomes of rows that were picked for being strange."""
    picked = int((~sample.sampled).sum())
    ordinary = len(sample.labels) - picked + (int(old.sampled.sum()) if old else 0)
    if picked and ordinary < FEWEST_SAMPLED:
        progress.warn(
            f"only {ordinary} rows are a random draw, so {picked:,} rows picked for being "
            "strange set the thresholds too, and the flags will fire too seldom: add ordinary rows"
        )
        return sample._replace(sampled=torch.ones_like(sample.sampled))
    if picked:
        progress.note(
            f"{picked:,} rows are no random draw: they are learnt, and left out of the thresholds "
            "and of the measured accuracy"
        )
    return sample


def _decoder(sample: Dataset, settings: Settings) -> Decoder:
    return Decoder(*infer_specs(sample, settings.encoders), sample.columns)


def _classes(labels: list[Label], known: Known | None) -> tuple[Label, ...]:
    """The classes in order. An update appends new ones, so that old positions stay valid."""
    if known is None:
        if len(labels) < 2:
            raise DataError(
                f"training needs more than one class, and every label is {labels[0]!r}",
                code="one_class",
            )
        return tuple(labels)
    positions = class_positions(normalise_labels(labels), known.classes)
    new = [label for label, position in zip(labels, positions, strict=True) if position < 0]
    if new and isinstance(known.classes[0], bool):
        raise DataError(f"the model's classes are true and false, and these are not: {new[:5]}")
    if isinstance(known.classes[0], str):
        return (*known.classes, *map(str, new))
    try:
        return (*known.classes, *map(int, new))
    except ValueError as error:
        raise DataError(
            f"the model's classes are whole numbers, and the new labels are not: {new[:5]}"
        ) from error


def _summary(rows: int, views: tuple[ViewSpec, ...], counts: dict[Label, int]) -> str:
    def size(spec: ViewSpec) -> str:
        if spec.has_columns:
            return str(spec.width)
        return f"{spec.describe()}, {spec.encoder}"

    listed = [f"{label} ({count:,})" for label, count in list(counts.items())[:20]]
    return (
        f"rows: {rows:,}\n"
        f"views: {len(views)}: {', '.join(f'{spec.name} ({size(spec)})' for spec in views)}\n"
        f"classes: {len(counts)}: {', '.join(listed)}{', …' if len(counts) > 20 else ''}"
    )
