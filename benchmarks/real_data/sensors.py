"""Five body-worn sensors on eight people: new people, and sensors that break."""

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks.real_data import models
from viewfuse.data import ReadOptions, read_dataset
from viewfuse.data.labels import class_positions
from viewfuse_evaluation.protocols import Protocols
from viewfuse_evaluation.report.tables import FAULT_TITLES

FILE = "dsads.parquet"
ROTATIONS = 4
"""Rotation r holds out the people 2r + 1 and 2r + 2, so that each is new once."""


def new_subjects(options, method, rotation):
    """Train on six people, named as groups, and test on the other two."""
    rows = read_dataset(options.data / FILE, ReadOptions(group="subject"))
    new = np.isin(rows.groups, np.unique(rows.groups).reshape(ROTATIONS, -1)[rotation])
    return _measure(rows.take(~new), rows.take(new), method, rotation, "new")


def known_subjects(options, method, seed):
    """Train on a random 80% of everyone's rows, with no groups, and test on the rest."""
    rows = read_dataset(options.data / FILE, ReadOptions(ignore=("subject",)))
    index = np.arange(len(rows))
    training, test = train_test_split(index, test_size=0.2, random_state=seed, stratify=rows.labels)
    return _measure(rows.take(training), rows.take(test), method, seed, "known")


def _measure(training, test, method, seed, people):
    predictor, title = models.fit(training, seed, method=method), models.DEFAULTS[method]
    batch, labels = models.decode(predictor, test), class_positions(test.labels, predictor.classes)
    protocols = Protocols(predictor.run, predictor.manifest.views, batch, labels, seed)
    clean, printed = protocols.clean(), predictor.manifest.figures["held_out_accuracy"]
    views = range(len(predictor.view_names))
    answers = {
        "`ood` %": clean.ood_rate,
        "`conflict` %": clean.conflict_rate,
        "Set coverage %": clean.set_coverage,
        "Set size": clean.set_size,
        "Accuracy %": clean.accuracy,
        "Printed accuracy less the true one %": printed - clean.accuracy,
        "Accuracy without one view %": np.mean(
            [protocols.ablation(view).left_out.accuracy for view in views]
        ),
    }
    faults = {
        f"{title}, {FAULT_TITLES[name].lower()}": {
            "View named %": fault.named,
            "Healthy views named %": fault.healthy_named,
            "Row's `ood` %": fault.ood_rate,
            "Accuracy %": fault.accuracy,
            "Change in accuracy %": fault.accuracy - fault.undamaged_accuracy,
        }
        for name, fault in protocols.faults().items()
    }
    return {f"{people}_subjects": {title: answers}, f"{people}_subjects_faults": faults}
