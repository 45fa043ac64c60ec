"""Put trained encoders before the experts of the views that ask for one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from viewfuse_training.encoders.trainable import build_encoder
from viewfuse_training.folds import leading_groups
from viewfuse_training.job import Job, RestPart, Rows

UNSEEN_SHARE = 0.2
_STEP_ROWS = 256


@dataclass(frozen=True)
class Encoded:
    job: Job
    """With its sample shuffled, and features in place of the encoders' inputs."""
    encoders: list[nn.Module]
    unseen: Tensor
    """Marks the sample rows that no encoder has trained on. Only they can tell how a model does
    on new rows."""
    inputs: dict[int, Tensor]
    """By view, what the encoder of a vector was given."""

    @property
    def is_deep(self) -> bool:
        return not all(isinstance(encoder, nn.Identity) for encoder in self.encoders)


def encode(job: Job) -> Encoded:
    sample = job.sample.take(torch.randperm(len(job.sample.labels)))
    seen = ~leading_groups(sample.groups, max(UNSEEN_SHARE * len(sample.labels), 2))
    encoders: list[nn.Module] = []
    for spec, inputs, has in zip(job.views, sample.features, sample.present.T > 0, strict=True):
        encoder = spec.encoder and build_encoder(spec, inputs[has], job.settings.encoders)
        if isinstance(encoder, nn.Module):
            from viewfuse_training.experts.gp.deep_kernel import train_deep_kernel

            rows = has & seen if (has & seen).any() else has
            encoders.append(train_deep_kernel(encoder, inputs[rows], sample.labels[rows], job))
        else:
            encoders.append(nn.Identity())
    rest = [partial(_encode_part, encoders, part) for part in job.rest]
    deep = [v for v, spec in enumerate(job.views) if spec.kind == "vector" and spec.encoder]
    job = replace(job, sample=_encode_rows(encoders, sample), rest=rest)
    encoded = Encoded(job, encoders, ~seen, {view: sample.features[view] for view in deep})
    return encoded if encoded.is_deep else replace(encoded, unseen=torch.ones_like(seen))


@torch.no_grad()
def _encode_rows(encoders: Sequence[nn.Module], rows: Rows) -> Rows:
    features = [
        f if isinstance(encoder, nn.Identity) else torch.cat([*map(encoder, f.split(_STEP_ROWS))])
        for encoder, f in zip(encoders, rows.features, strict=True)
    ]
    return rows._replace(features=features)


def _encode_part(encoders: Sequence[nn.Module], part: RestPart) -> Iterator[Rows]:
    return (_encode_rows(encoders, rows) for rows in part())
