"""The table's figures and the corruption curves of one trained method."""

import numpy as np
import torch
from scipy import optimize, special

from benchmarks.fashion.images import CORRUPTIONS, SEVERITIES, corrupt
from viewfuse.batch import Batch
from viewfuse_evaluation.metrics import measure
from viewfuse_evaluation.ranking import auroc
from viewfuse_training.calibration.fit import calibrate
from viewfuse_training.experts.base import assemble
from viewfuse_training.experts.etp.fit import Evidential
from viewfuse_training.export.package import package

DRAWS = 32
CORRUPTED_ROWS = 2000


def plain_model(networks):
    """Images to E[π], with its entropy as the OOD score, as in the paper."""
    torch.manual_seed(0)
    noise = networks.noise(DRAWS)

    @torch.no_grad()
    def model(images):
        pieces = [networks(networks.encode([x]), noise) for x in torch.tensor(images).split(250)]
        probabilities = torch.cat(pieces, dim=2)[0].double().softmax(2).mean(0).numpy()
        return {"probabilities": probabilities, "ood_score": special.entr(probabilities).sum(1)}

    return model


def served_model(prepared, networks, folds, figures):
    """The rest of `viewfuse train`, and then the exported graph."""
    job = prepared.job
    torch.manual_seed(job.settings.seed)
    fit = assemble(Evidential(networks, folds, job, figures), job)
    stages = calibrate(fit.held_out, prepared.preprocessor.classes, job.settings, job.progress)
    predictor = package(prepared, fit, *stages, fit_seconds=0).predictor()
    return lambda images: predictor.run(Batch((images,), np.ones((len(images), 1), bool)))


def best_temperature(model, held_out):
    probabilities, labels = model(held_out.features[0].numpy())["probabilities"], held_out.labels

    def nll(temperature):
        return -np.log(_tempered(probabilities, temperature)[np.arange(len(labels)), labels]).mean()

    return optimize.minimize_scalar(nll, bounds=(0.1, 10)).x


def figures_of(model, images, labels, digits, temperature=None):
    known, strange = model(images), model(digits)
    figures = _figures(known, labels) | {"auroc": auroc(known["ood_score"], strange["ood_score"])}
    if temperature is not None:
        probabilities = _tempered(known["probabilities"], temperature)
        figures["tempered"] = _figures({"probabilities": probabilities}, labels)
    if "ood" in known:
        figures["flagged"] = {"known": known["ood"].mean(), "digits": strange["ood"].mean()}
    images, labels = images[:CORRUPTED_ROWS], labels[:CORRUPTED_ROWS]
    clean = _figures(model(images), labels)
    figures["corrupted"] = {
        kind: [clean, *(_figures(model(corrupt(images, kind, s)), labels) for s in SEVERITIES)]
        for kind in CORRUPTIONS
    }
    return figures


def _figures(outputs, labels):
    found = measure(outputs, labels)
    keys = ("accuracy", "nll", "ece", "ece_floor", "ood_rate")
    return {key: getattr(found, key) for key in keys}


def _tempered(probabilities, temperature):
    return special.softmax(np.log(probabilities) / temperature, axis=1)
