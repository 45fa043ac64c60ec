"""A trained model in memory, ready to be saved or used."""

import os
from dataclasses import dataclass, field
from importlib.metadata import version

import safetensors.numpy
import torch
from torch import Tensor

from viewfuse import Predictor
from viewfuse.artifact.digests import record_rows
from viewfuse.artifact.manifest import Manifest, Probe
from viewfuse.artifact.store import GRAPH, LEARNT, STATE, Artifact, seal, write_artifact
from viewfuse.errors import TrainingError
from viewfuse.explain.explainer import class_prior
from viewfuse.progress import Progress
from viewfuse_training.calibration.head import Head
from viewfuse_training.calibration.sets import distinct_counts
from viewfuse_training.calibration.signals import Measures, Signals
from viewfuse_training.export.check import check_export
from viewfuse_training.export.graph import Body, ExportedModel, export_graph
from viewfuse_training.export.probes import Instance, example_rows, probe_instances
from viewfuse_training.export.summary import summary_file
from viewfuse_training.method import Fit
from viewfuse_training.prepare.job import Prepared

_LIBRARIES = ("viewfuse", "torch", "gpytorch", "onnx", "numpy")
USELESS_NLL_SHARE = 0.98
"""Fitting to noise alone can take a percent or two off the NLL of a guess."""


@dataclass(frozen=True)
class Trained:
    manifest: Manifest
    files: dict[str, bytes] = field(repr=False)
    module: ExportedModel = field(repr=False)
    """What was exported."""
    fit_seconds: float = 0.0
    """Fitting and calibration, without reading and export."""

    def predictor(self, device: str = "cpu", threads: int | None = None) -> Predictor:
        return Predictor(self.manifest, self.files, device=device, threads=threads)

    def save(self, path: str | os.PathLike[str]) -> Artifact:
        return write_artifact(path, self.manifest, self.files)


def package(
    prepared: Prepared,
    fit: Fit,
    signals: Signals,
    head: Head,
    *,
    fit_seconds: float,
    parent: Artifact | None = None,
) -> Trained:
    """Export the model, and prove that the export loads and answers as torch does."""
    job, preprocessor = prepared.job, prepared.preprocessor
    module = ExportedModel(Body(preprocessor.stems, fit, signals), head)

    def flag_score(instance: Instance) -> float:
        answer = module.run(preprocessor.decoder.from_instances([instance]))
        return float(
            answer["ood_score"] + answer["conflict_score"] + answer["view_ood_score"].max()
        )

    chosen = example_rows(job.sample)
    examples = prepared.drawn.take(prepared.kept[chosen].numpy())
    if parent:
        instances = [probe.instance for probe in parent.manifest.probes]
    else:
        labels = job.sample.labels[chosen].numpy()
        instances = probe_instances(preprocessor.decoder, examples, labels, flag_score)
    example = preprocessor.decoder.from_instances(instances)
    outputs = module.run(example)
    if not all(torch.isfinite(output).all() for output in outputs.values()):
        raise TrainingError("training ended in a model whose answers are not finite")
    files = {
        GRAPH: export_graph(module, job.views, example, job.progress),
        **preprocessor.decoder.files,
    }
    if fit.state is not None and job.settings.keep_state:
        files[STATE] = safetensors.numpy.save(fit.state)
    if job.settings.keep_state:
        files[LEARNT] = record_rows(prepared.drawn, preprocessor.decoder, parent)
    with torch.no_grad():
        fused = fit.held_out.answer(fit.held_out.present)
        measures = signals(fused, fit.held_out.present)
        files |= summary_file(prepared, fit.held_out, head(*measures), parent)
    weights = [round(weight, 4) for weight in fused.view_weights.mean(0).tolist()]
    figures = held_out_figures(head, measures, fit.held_out.labels, fit.held_out.groups)
    manifest = Manifest(
        parent=parent.manifest.version if parent else None,
        method=job.settings.method,
        views=job.views,
        columns=(parent.manifest if parent else preprocessor.decoder).columns,
        classes=preprocessor.classes,
        calibration=head.promises,
        seed=job.settings.seed,
        settings=job.settings.model_dump(mode="json", exclude_none=True),
        libraries={name: version(name) for name in _LIBRARIES},
        figures={
            "rows": job.rows,
            "class_counts": _class_counts(prepared, parent),
            **figures,
            "mean_view_weights": weights,
            **fit.figures,
        },
        probes=tuple(
            Probe(instance=instance, probabilities=row)
            for instance, row in zip(instances, outputs["probabilities"].tolist(), strict=True)
        ),
    )
    _warn_if_useless(fit, manifest.figures["held_out_nll"], job.progress)
    trained = Trained(seal(manifest, files), files, module, fit_seconds)
    check_export(module, trained.predictor(threads=1), examples)
    return trained


def _class_counts(prepared: Prepared, parent: Artifact | None) -> list[int]:
    """The rows learnt of each class, a parent's included."""
    counts = prepared.counts.numpy().copy()
    if parent:
        earlier = class_prior(parent.manifest) * parent.manifest.figures["rows"]
        counts[: len(earlier)] += earlier
    return [max(1, round(count)) for count in counts.tolist()]


def _warn_if_useless(fit: Fit, nll: float, progress: Progress) -> None:
    labels = fit.held_out.labels
    guess = float(torch.special.entr(labels.bincount() / len(labels)).sum())
    if nll > USELESS_NLL_SHARE * guess:
        progress.warn(
            f"the model is no better than a guess from how common each class is (NLL {nll:.3f} "
            f"against {guess:.3f}): check that the labels are classes, and belong to these rows"
        )


def held_out_figures(
    head: Head, measures: Measures, labels: Tensor, groups: Tensor
) -> dict[str, float | list[int]]:
    """The accuracy is that of `label`, which costs and recalls move off the likeliest class."""
    right = head(*measures)["label"] == labels
    truth = measures.probabilities.gather(1, labels[:, None]).clamp(min=1e-12)
    return {
        "held_out_accuracy": round(float(right.float().mean()), 4),
        "held_out_nll": round(float(-truth.log().mean()), 4),
        "held_out_counts": distinct_counts(labels, groups, measures.probabilities.shape[1]),
    }
