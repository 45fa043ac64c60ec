"""Fit the `tfidf` encoders before a method, which then sees those views as a few numbers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from viewfuse.schema.views.base import ViewSpec
from viewfuse_training.encoders.tfidf import TermScores, cross_fitted_scores
from viewfuse_training.job import Job, RestPart, Rows
from viewfuse_training.method import Fit, Fused

Fitter = Callable[[Job], Fit]


class AfterTerms(nn.Module):
    def __init__(self, encoders: Sequence[nn.Module], model: nn.Module) -> None:
        super().__init__()
        self.encoders, self.model = nn.ModuleList(encoders), model

    def forward(self, features: Sequence[Tensor], present: Tensor, *costs: Tensor | None) -> Fused:
        encoded = [encoder(f) for encoder, f in zip(self.encoders, features, strict=True)]
        return self.model(encoded, present, *costs)


def term_views(views: Sequence[ViewSpec]) -> list[int]:
    return [view for view, spec in enumerate(views) if spec.encoder == "tfidf"]


def fit_with_terms(fitter: Fitter, job: Job, earlier: Rows | None = None) -> Fit:
    """`fitter`'s model, behind the encoders of the `tfidf` views.

    New words and classes change every row's features, so no sum over rows can be carried into an
    update. The state is the rows themselves, and an update fits the `earlier` ones again.
    """
    if not term_views(job.views):
        return fitter(job)
    if earlier is not None:
        rows = job.rows + len(earlier.labels)
        job = replace(job, sample=Rows.join([earlier, job.sample]), rows=rows)
    sample, features = job.sample, list(job.sample.features)
    encoders: list[nn.Module] = [nn.Identity() for _ in job.views]
    for view in job.progress.track(term_views(job.views), "weighing the words"):
        has = sample.present[:, view] > 0
        ids, labels = features[view][has], sample.labels[has]
        encoders[view] = TermScores(ids, labels, job.classes)
        features[view] = torch.zeros(len(has), job.classes + 1)
        features[view][has] = cross_fitted_scores(ids, labels, sample.groups[has], job.classes)
    rest = [partial(_encode_part, encoders, part) for part in job.rest]
    fit = fitter(replace(job, sample=sample._replace(features=features), rest=rest))
    return replace(
        fit,
        model=AfterTerms(encoders, fit.model).eval(),
        figures={**fit.figures, "rows": job.rows},
        state=None if fit.state is None or rest else sample.to_arrays(),
    )


def _encode_part(encoders: Sequence[nn.Module], part: RestPart) -> Iterator[Rows]:
    for rows in part():
        features = [
            encoder.encode(f) if isinstance(encoder, TermScores) else f
            for encoder, f in zip(encoders, rows.features, strict=True)
        ]
        yield rows._replace(features=features)
