"""scikit-learn's classifiers on the joined views, with the interface of `networks`."""

import numpy as np
from scipy.special import entr, softmax
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

TREES = 200


def fit_logistic(views, labels, classes, seed, *, c):
    model = LogisticRegression(C=c, max_iter=1000).fit(np.hstack(views), labels)
    return _on_joined(lambda rows: softmax(model.decision_function(rows).astype(float), axis=1))


def fit_svm(views, labels, classes, seed, *, c, gamma):
    """One RBF machine per class, with a softmax of the margins. `gamma` is per feature.

    The kernel is computed outside libsvm, whose own loop is many times slower than BLAS.
    """
    joined = np.hstack(views)
    gamma /= joined.shape[1]
    kernel = rbf_kernel(joined.astype(float), gamma=gamma)
    weights, offsets = np.zeros((len(labels), classes)), np.zeros(classes)
    for label in range(classes):
        machine = SVC(C=c, kernel="precomputed").fit(kernel, labels == label)
        weights[machine.support_, label] = machine.dual_coef_[0]
        offsets[label] = machine.intercept_[0]
    used = weights.any(axis=1)
    support, weights = joined[used], weights[used]
    return _on_joined(
        lambda rows: softmax(rbf_kernel(rows, support, gamma=gamma) @ weights + offsets, axis=1)
    )


def fit_extra_trees(views, labels, classes, seed, *, features):
    """One more vote is spread over the classes, so that none has probability 0."""
    model = ExtraTreesClassifier(TREES, max_features=features, random_state=seed)
    model.fit(np.hstack(views), labels)
    return _on_joined(lambda rows: (TREES * model.predict_proba(rows) + 1 / classes) / (TREES + 1))


def _on_joined(probabilities_of):
    def predict(views, present):
        probabilities = probabilities_of(np.hstack(views))
        return probabilities, entr(probabilities).sum(axis=1)

    return predict
