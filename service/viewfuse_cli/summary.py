"""Describe an artifact in words."""

from collections.abc import Iterator

from viewfuse.artifact.manifest import Manifest
from viewfuse.artifact.store import STATE, Artifact


def saved_line(artifact: Artifact) -> str:
    manifest = artifact.manifest
    return (
        f"saved {artifact.path}: {manifest.method.upper()} version {manifest.version}, "
        f"{_held_out(artifact)}"
    )


def summary(artifact: Artifact) -> str:
    manifest, rates = artifact.manifest, artifact.manifest.calibration
    parent = f", made from {manifest.parent}" if manifest.parent else ""
    weights = manifest.figures["mean_view_weights"]
    lines = [
        ("method", manifest.method.upper()),
        ("version", f"{manifest.version} (format {manifest.format}){parent}"),
        ("training", f"{manifest.figures['rows']:,} rows, seed {manifest.seed}"),
        ("quality", _held_out(artifact)),
        ("classes", f"{len(manifest.classes)}: {', '.join(map(str, manifest.classes))}"),
        *(
            (
                "view",
                f"{spec.name}: {spec.kind} of {'×'.join(map(str, spec.shape))}"
                f"{f' through {spec.encoder}' if spec.encoder else ''}, mean weight {weight:.2f}",
            )
            for spec, weight in zip(manifest.views, weights, strict=True)
        ),
        (
            "promises",
            f"OOD flag on {rates.ood_rate:.1%}, conflict flag on {rates.conflict_rate:.1%}, "
            f"sets cover {rates.coverage:.1%} of "
            f"{'each class' if rates.coverage_by == 'class' else 'all rows'}",
        ),
        *(("decision", text) for text in _decision(manifest)),
        ("update", _update(artifact)),
        *(("file", f"{file.name}, {file.size:,} bytes") for file in manifest.files.values()),
        ("libraries", ", ".join(f"{name} {v}" for name, v in manifest.libraries.items())),
    ]
    return "\n".join(f"{key:<10}{text}" for key, text in lines)


def _update(artifact: Artifact) -> str:
    if STATE not in artifact.manifest.files:
        return "no"
    return (
        "possible; its state holds training rows"
        if artifact.has(STATE)
        else "its state is not here"
    )


def _decision(manifest: Manifest) -> Iterator[str]:
    promises = manifest.calibration
    if promises.max_error is not None:
        yield f"at most {promises.max_error:.1%} errors among the rows that are not referred"
    for label, share in promises.min_recall.items():
        yield f"at least {share:.1%} of the rows of class {label} get its label"
    if costs := manifest.settings.get("costs"):
        yield f"costs of missing a class: {costs}"


def _held_out(artifact: Artifact) -> str:
    figures, rows = artifact.manifest.figures, artifact.manifest.calibration.rows
    judged = f"{rows:,} held-out rows"
    if later := figures.get("later_rows"):
        judged = f"the latest {later:,} rows, judged by a model of the earlier ones"
    return (
        f"accuracy {figures['held_out_accuracy']:.1%} and NLL {figures['held_out_nll']:.3f} "
        f"on {judged}"
    )
