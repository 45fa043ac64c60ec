"""The `tfidf` encoder: a linear model of a text's terms, whose class scores are the features."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor, nn

from viewfuse.batch import Array
from viewfuse.schema.terms import BUCKETS
from viewfuse_training.encoders.tokens import trim_padding

RIDGE = 0.5
"""TF-IDF vectors have unit length whatever the data, so one penalty suits most of it."""
FOLDS = 10
"""With fewer, the training rows' scores would be clearly worse than a new text's."""
MOST_CELLS = 1 << 24
"""Of the table, which then takes 64 MiB. The rarest terms make room."""
_TOLERANCE, _MOST_STEPS = 1e-3, 100
KNOWN_FLOOR, KNOWN_GAIN = 0.02, 0.3
"""With these `known` varies about as a score does, and a text with no known word is far off."""
_PADDING, _UNKNOWN_WORD, _UNKNOWN_PAIR, _FIRST_TERM = range(4)
"""Rows of the table."""


class TermScores(nn.Module):
    """From the ids of a text's distinct terms to C class scores, and how much of it is known.

        x_t    = idf_t / ‖idf‖,    idf_t = 1 + log((1 + n) / (1 + n_t))
        scores = x·W,              W = argmin ‖X·W − (Y − Ȳ)‖² + λ‖W‖²
        known  = gain·log(floor + the share of the words' Σ x_t² that has n_t > 0)

    for n training texts X, n_t of which have the term t, and their one-hot labels Y. An unknown
    term counts in the norm, so a strange text gets scores near 0 and lies far off in `known`.
    """

    rows: Tensor
    """For each id, its row of `table`."""
    table: Tensor
    """Columns: idf_t·W_t, and then idf_t² for a known word, for any word, and for any term."""

    def __init__(self, ids: Tensor, labels: Tensor, classes: int) -> None:
        super().__init__()
        self.classes = classes
        text, place = np.nonzero(ids.numpy() > 0)
        term = ids.numpy()[text, place]
        counts = np.bincount(term, minlength=2 * BUCKETS + 2)
        known = np.flatnonzero(counts)
        known = known[np.argsort(-counts[known], kind="stable")[: MOST_CELLS // (classes + 3)]]
        rows = np.full(len(counts), _UNKNOWN_PAIR, dtype=np.int32)
        rows[: BUCKETS + 1] = _UNKNOWN_WORD
        # A missing view's ids are 0, and padding is −1, which indexes the last entry.
        rows[[0, -1]], rows[known] = _PADDING, _FIRST_TERM + np.arange(len(known))
        idf = np.r_[0, 1 + np.log((1 + len(ids)) / (1 + np.r_[0, 0, counts[known]]))]
        known_idf = idf * (np.arange(len(idf)) >= _FIRST_TERM)
        is_word = np.r_[False, True, False, known <= BUCKETS]
        norms = np.sqrt(np.bincount(text, idf[rows[term]] ** 2))
        values = (known_idf[rows[term]] / norms[text]).astype(np.float32)
        vectors = csr_array((values, (text, rows[term])), shape=(len(ids), len(idf)))
        targets = np.eye(classes, dtype=np.float32)[labels.numpy()]
        weights = _ridge(vectors, targets - targets.sum(0) / max(len(ids), 1))
        squares = is_word * known_idf**2, is_word * idf**2, idf**2
        table = np.column_stack([idf[:, None] * weights, *squares])
        self.register_buffer("rows", torch.tensor(rows))
        self.register_buffer("table", torch.tensor(table, dtype=torch.float32))

    def forward(self, ids: Tensor) -> Tensor:
        sums = nn.functional.embedding(self.rows[trim_padding(ids)], self.table).sum(1)
        scores, known, words, terms = sums.split([self.classes, 1, 1, 1], dim=1)
        known = KNOWN_GAIN * (known / words.clamp(min=1) + KNOWN_FLOOR).log()
        return torch.cat([scores / terms.clamp(min=1).sqrt(), known], dim=1)

    def encode(self, ids: Tensor) -> Tensor:
        """As `forward`, without holding a row of the table for every term of every text."""
        step = max(MOST_CELLS // (ids.shape[1] * self.table.shape[1]), 1)
        return torch.cat([self(piece) for piece in ids.split(step)])


def cross_fitted_scores(ids: Tensor, labels: Tensor, groups: Tensor, classes: int) -> Tensor:
    """Each text's features from an encoder that has met neither its group's labels nor its words.

    To leave out one text at a time would not do: among equal texts, the one whose label is
    missing from the scores gives that label away.
    """
    index = groups.unique(return_inverse=True)[1]
    label = labels.new_zeros(int(index.max()) + 1).scatter_reduce(0, index, labels, "amax")
    # Dealing the groups out class by class gives every fold the same mix of classes.
    shuffled = torch.randperm(len(label))
    fold = (shuffled[label[shuffled].argsort(stable=True)].argsort() % FOLDS)[index]
    features = torch.zeros(len(ids), classes + 1)
    for held in (fold == number for number in fold.unique()):
        features[held] = TermScores(ids[~held], labels[~held], classes).encode(ids[held])
    return features


def _ridge(vectors: csr_array, targets: Array) -> Array:
    """W = Xᵀ(XXᵀ + λI)⁻¹Y by conjugate gradients, which cost only as much as X has entries."""

    def product(flat: Array) -> Array:
        duals = flat.reshape(targets.shape)
        return np.ravel(vectors @ (vectors.T @ duals) + RIDGE * duals)

    system = LinearOperator((targets.size, targets.size), product, dtype=targets.dtype)
    duals = cg(system, targets.ravel(), rtol=_TOLERANCE, maxiter=_MOST_STEPS)[0]
    return np.asarray(vectors.T @ duals.reshape(targets.shape))
