"""Do units and sparsity matter? The word counts of Debian's fortunes, and the same times 100."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import train_test_split

from benchmarks.encoders.fortunes import read_fortunes
from benchmarks.real_data import models
from viewfuse.data.dataset import Dataset, ViewData

RUNS = 2
TEXTS_PER_CLASS, TRAINING_ROWS, FACTOR = 200, 400, 100


def count_words(texts):
    """Two views: the counts in the first half of each text, and in the second.

    The dictionary is that of all the texts, so many columns are zero in every training row.
    """
    words = [text.split() for text in texts]
    halves = {
        "opening": [" ".join(text[: len(text) // 2]) for text in words],
        "ending": [" ".join(text[len(text) // 2 :]) for text in words],
    }
    counter = CountVectorizer(min_df=2, dtype=np.float64)
    return {name: counter.fit_transform(half).toarray() for name, half in halves.items()}


def run(options, method, seed):
    texts, labels = read_fortunes(options.fortunes, TEXTS_PER_CLASS)
    counts = count_words(texts)
    training, test = train_test_split(
        np.arange(len(labels)), train_size=TRAINING_ROWS, random_state=seed, stratify=labels
    )
    found, rows = {}, {}
    for factor, title in ((1, "counts"), (FACTOR, f"counts times {FACTOR}")):
        data = Dataset({name: ViewData(factor * view) for name, view in counts.items()}, labels)
        predictor = models.fit(data.take(training), seed, method=method)
        found[factor] = answer = models.predict(predictor, data.take(test))
        rows[f"{models.DEFAULTS[method]}, {title}"] = figures = {
            "Accuracy %": (answer.label == labels[test]).mean(),
            "`ood` %": answer.ood.mean(),
            "`conflict` %": answer.conflict.mean(),
        }
    gaps = np.abs(found[FACTOR].probabilities - found[1].probabilities)
    figures["Largest change in a probability"] = gaps.max()
    return {"word_counts": rows}
