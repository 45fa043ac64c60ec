"""A random forest and boosted trees, as members that have each left some groups of rows out."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from viewfuse.batch import Array

FOREST_DEPTH, BOOSTED_DEPTH, LEAF_ROWS = 14, 3, 3
"""A leaf has this many rows or more, so that none gives one row's label away."""
FEATURE_SHARE, MOST_FEATURES = 0.3, 24
"""That a split chooses from."""
FOLDS, ROUNDS, LEARNING_RATE, ROW_SHARE, RIDGE = 5, 120, 0.15, 0.7, 1.0
"""Of boosting. The ridge is in rows' worth of curvature, and draws a leaf's value to 0."""


class Tree(NamedTuple):
    """One entry for each node, as in scikit-learn: a leaf's children are −1."""

    left: Array
    right: Array
    feature: Array
    threshold: Array
    values: Array
    """Nodes × classes."""
    depth: int


class TreeEnsemble(NamedTuple):
    trees: list[Tree]
    unseen: Array
    """Groups × trees: whether the member that a tree belongs to has not learnt that group."""
    members: int
    """The answer is the sum over the trees, divided by this."""


def grow_forest(
    x: Array, targets: Array, groups: Array, count: int, random: np.random.RandomState
) -> TreeEnsemble:
    """Each tree draws whole groups, so that its answers for the others are held out."""
    total = groups.max() + 1
    drawn = random.multinomial(total, np.full(total, 1 / total), size=count)
    # With few groups, or few trees, chance could put a group into every draw.
    drawn[np.arange(total) % count, np.arange(total)] = 0
    drawn[~drawn.any(axis=1), -1] = 1
    trees = []
    for weights in drawn[:, groups].astype(float):
        own = _fit(x, targets, weights, FOREST_DEPTH, random)
        trees.append(_with_values(own, own.value[:, :, 0]))
    return TreeEnsemble(trees, drawn.T == 0, count)


def grow_boosted(
    x: Array, targets: Array, groups: Array, random: np.random.RandomState
) -> TreeEnsemble:
    """Gradient boosting of the NLL with Newton's step in each leaf (Friedman, 2001), once without
    each fold. One tree serves all classes, which keeps the graph small."""
    folds, trees = min(FOLDS, groups.max() + 1), []
    fold = random.permutation(groups.max() + 1) % folds
    for held in range(folds):
        own, truth = x[fold[groups] != held], targets[fold[groups] != held]
        logits = np.tile(np.log(targets.mean(axis=0) + 1e-6), (len(own), 1))
        for _ in range(ROUNDS):
            chances = softmax(logits, axis=1)
            errors, curvatures = truth - chances, chances - chances**2
            # Splits are chosen by least squares on each row's own Newton step.
            weights, drawn = curvatures.sum(axis=1) + 0.01, random.random_sample(len(own))
            taken = drawn <= max(ROW_SHARE, drawn.min())
            tree = _fit(own, errors / weights[:, None], weights * taken, BOOSTED_DEPTH, random)
            leaves, sums = tree.apply(own), np.zeros((2, tree.node_count, truth.shape[1]))
            for total, terms in zip(sums, (errors, curvatures), strict=True):
                for column, term in zip(total.T, terms.T, strict=True):
                    column[:] = np.bincount(leaves, term, tree.node_count)
            # Among C classes only C − 1 logits are free.
            values = LEARNING_RATE * (1 - 1 / truth.shape[1]) * sums[0] / (sums[1] + RIDGE)
            logits += values[leaves]
            trees.append(_with_values(tree, values))
    return TreeEnsemble(trees, fold[:, None] == np.arange(folds).repeat(ROUNDS), folds)


def _fit(
    x: Array, targets: Array, weights: Array, depth: int, random: np.random.RandomState
) -> Any:
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    features = min(int(np.ceil(FEATURE_SHARE * x.shape[1])), MOST_FEATURES)
    tree = DecisionTreeRegressor(
        max_depth=depth, min_samples_leaf=LEAF_ROWS, max_features=features, random_state=random
    )
    # For so small a tree, checking the arguments would take as long as growing it.
    with config_context(skip_parameter_validation=True, assume_finite=True):
        return tree.fit(x, targets, weights, check_input=False).tree_


def _with_values(tree: Any, values: Array) -> Tree:
    nodes = tree.children_left, tree.children_right, tree.feature, tree.threshold
    return Tree(*nodes, values, tree.max_depth)
