"""The `tfidf` encoder, from a text's terms to a trained and updated model."""

from zlib import crc32

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from tests.support.exported import assert_exports
from viewfuse.artifact.store import STATE
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.errors import DataError, InputError
from viewfuse.schema.terms import term_ids
from viewfuse.schema.views.text import TextView
from viewfuse_training.encoders.tfidf import TermScores, cross_fitted_scores
from viewfuse_training.pipeline import train, update
from viewfuse_training.settings import Settings

SPEC = TextView(name="note", width=60, encoder="tfidf")


def corpus(rows, seed, classes=(0, 1, 2)):
    """Twelve words a text, by Zipf's law, of which about three are its class's own."""
    draws = np.random.default_rng(seed)
    labels = np.resize(classes, rows)
    topics = np.where(draws.random((rows, 12)) < 0.25, labels[:, None], 9)
    words = np.char.add(draws.zipf(1.4, (rows, 12)).astype(str), np.array([*"abcdefghij"])[topics])
    return np.array([" ".join(text) for text in words], dtype=object), labels


def dataset(texts, labels):
    return Dataset({"note": ViewData(texts, "text")}, labels)


def ids_of(texts):
    return torch.tensor(SPEC.decoder({})(texts)[0])


def answers(trained, texts):
    predictor = trained.predictor()
    return predictor.run(predictor.decoder.from_views({"note": texts}))


@pytest.fixture(scope="module")
def mgp():
    return train(dataset(*corpus(450, seed=0)), device="cpu")


def test_the_ids_that_stored_models_depend_on():
    words = [1 + crc32(term) % 2**19 for term in (b"singing", b"singi ", b"wren", b"wren ")]
    assert term_ids("Singing  WREN", 9) == [*words, 1 + 2**19 + crc32(b"singing wren") % 2**19]
    assert term_ids("ｗｒｅｎ wren wren", 9) == term_ids("wren wren", 9)
    assert term_ids("小鸟", 9) == term_ids("小 鸟", 9)


def test_blank_texts_are_missing_long_ones_are_cut_and_others_are_refused():
    ids, present = SPEC.decoder({})([None, " ", "\x00", " ".join(map(str, range(10**5)))])
    assert present.tolist() == [False, False, True, True]
    assert (ids > 0).sum(axis=1).tolist() == [0, 0, 0, SPEC.width]
    with pytest.raises(InputError, match="instance 1, view 'note'"):
        SPEC.decoder({})(["wren", 7])


def test_the_scores_are_those_of_scikit_learns_tfidf_and_ridge():
    texts, labels = corpus(90, seed=0)
    words = TfidfVectorizer(analyzer=lambda text: term_ids(text, SPEC.width))
    vectors = words.fit_transform(texts).toarray()
    ridge = Ridge(0.5, fit_intercept=False).fit(vectors, np.eye(3)[labels] - 1 / 3)
    encoder = TermScores(ids_of(texts), torch.tensor(labels), 3)
    np.testing.assert_allclose(encoder(ids_of(texts))[:, :3], ridge.predict(vectors), atol=2e-3)
    assert_exports(encoder, ids_of([*corpus(9, seed=1)[0], "\x00"]))


def test_a_groups_features_owe_nothing_to_its_own_labels_or_words():
    texts, labels = corpus(60, seed=0)
    texts[:3], groups = "a secret phrase", torch.arange(60) // 3
    features = cross_fitted_scores(ids_of(texts), torch.tensor(labels), groups, 3)
    unknown = TermScores(ids_of(texts[3:]), torch.tensor(labels[3:]), 3)(ids_of(texts[:3]))
    assert torch.equal(features[:3], unknown)
    assert not unknown[:, :3].any()


@pytest.mark.parametrize("method", ["mgp", "etp"])
def test_new_texts_fare_as_the_held_out_ones_did_and_gibberish_is_flagged(mgp, method):
    data = dataset(*corpus(450, seed=0))
    trained = mgp if method == "mgp" else train(data, Settings(method=method), device="cpu")
    texts, labels = corpus(1500, seed=1)
    found = answers(trained, texts)
    accuracy = (found["label"] == labels).mean()
    assert accuracy > 0.8
    # Three standard errors, for 450 held-out rows and 1,500 new ones.
    assert accuracy == pytest.approx(trained.manifest.figures["held_out_accuracy"], abs=0.06)
    assert found["ood"].mean() == pytest.approx(0.05, abs=0.035)
    assert answers(trained, ["xqzv bbrk wplm aaazz qq rrt"])["ood"].all()


@pytest.mark.filterwarnings("ignore")
def test_equal_texts_do_not_give_their_labels_away():
    draws = np.random.default_rng(0)
    texts = draws.choice(np.array(["fine", "not bad", "awful"], dtype=object), 300)
    trained = train(dataset(texts, draws.integers(2, size=300)), device="cpu")
    assert trained.manifest.figures["held_out_nll"] > np.log(2) - 0.03


def test_an_update_learns_new_words_and_a_new_class(mgp, tmp_path):
    parent = mgp.save(tmp_path / "parent")
    child = update(parent, dataset(*corpus(150, seed=2, classes=[3])), device="cpu")
    texts, labels = corpus(400, seed=3, classes=range(4))
    right = answers(child, texts)["label"] == labels
    assert min(right[labels == label].mean() for label in range(4)) > 0.7
    assert (child.manifest.figures["rows"], STATE in child.files) == (600, True)
    with pytest.raises(DataError, match="already learnt"):
        update(parent, dataset(*corpus(450, seed=0)), device="cpu")


def test_rows_beyond_the_sample_are_encoded_too_and_leave_no_state():
    trained = train(dataset(*corpus(450, seed=0)), Settings(sample_rows=300), device="cpu")
    texts, labels = corpus(300, seed=1)
    assert (answers(trained, texts)["label"] == labels).mean() > 0.75
    assert STATE not in trained.files
