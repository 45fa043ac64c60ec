"""Generated tables with empty cells, unknown categories and dates.

A case gives training rows, new rows like them, and those new rows after a change.
"""

from functools import partial

import numpy as np

from viewfuse.data.apply.datasets import align
from viewfuse.data.dataset import Dataset, ViewData
from viewfuse.schema.columns.category import Category
from viewfuse.schema.columns.date import Date
from viewfuse_training.pipeline import train
from viewfuse_training.settings import parse_settings

TRAINING_ROWS, NEW_ROWS = 600, 600
ROWS = TRAINING_ROWS + NEW_ROWS
PAPER = {"fitter": "paper", "paper": {"epochs": 40, "inducing_points": 30, "batch_size": 64}}
RECIPES = {"mgp": {}, "etp": {"method": "etp"}, "paper": {"mgp": PAPER}}


def trained_on(rows, method, **fields):
    return train(rows, parse_settings(RECIPES[method] | fields), device="cpu").predictor(threads=1)


def answers(predictor, rows):
    return predictor.predict_batch(align(rows, predictor.decoder).batch)


def view_of(columns):
    """Arrays of numbers, of texts with "" for an empty cell, or of datetime64."""
    values, kinds = [], {}
    for position, column in enumerate(columns):
        if column.dtype.kind == "U":
            names = np.unique(column[column != ""])
            kinds[position] = Category(values=names.tolist())
            column = np.where(column == "", np.nan, np.searchsorted(names, column))
        elif column.dtype.kind == "M":
            kinds[position] = Date()
            column = (column - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        values.append(column)
    return ViewData(np.stack(values, axis=1).astype(float), columns=kinds)


def case(labels, columns, changes, **other_views):
    """`changes` has new values for some of `columns`, by position: one, or one a row."""

    def rows(own, part):
        views = {"table": own, **other_views}
        return Dataset({n: view_of([c[part] for c in v]) for n, v in views.items()}, labels[part])

    changed = [np.full(ROWS, changes.get(place, column)) for place, column in enumerate(columns)]
    old, new = slice(TRAINING_ROWS), slice(TRAINING_ROWS, None)
    return rows(columns, old), rows(columns, new), rows(changed, new)


def numbers(seed, shares=(0.5, 0.5), noise=3, copies=1, empty=0.0, blanked=(0,), scattered=0.0):
    """The first columns each tell the class, and the others nothing."""
    random = np.random.default_rng(seed)
    labels = random.choice(len(shares), ROWS, p=shares)
    columns = np.r_[
        labels + random.normal(0, 0.15, (copies, ROWS)), random.normal(size=(noise, ROWS))
    ]
    columns[0, random.random(ROWS) < empty] = np.nan
    columns[copies:][random.random((noise, ROWS)) < scattered] = np.nan
    return case(labels, columns, dict.fromkeys(blanked, np.nan))


def boundary(seed):
    """The median lies between the classes, so an answer for the fill is unsure by itself."""
    columns = np.random.default_rng(seed).normal(size=(4, ROWS))
    return case((columns[0] + 0.3 * columns[1] > 0).astype(int), columns, {0: np.nan})


def categories(seed, changes):
    random = np.random.default_rng(seed)
    labels = random.choice(3, ROWS, p=(0.5, 0.3, 0.2))
    columns = [np.array(["light", "medium", "heavy"])[labels], random.choice([*"abcd"], ROWS)]
    return case(labels, [*columns, *random.normal(size=(2, ROWS))], changes)


def second_view(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(3, ROWS)
    own, other = ([labels + random.normal(0, 0.15, ROWS), random.normal(size=ROWS)] for _ in "ab")
    return case(labels, own, {0: np.nan}, other=other)


def only_together(seed):
    """Neither view tells anything alone."""
    random = np.random.default_rng(seed)
    bits = random.choice(2, (2, ROWS), p=(0.52, 0.48))
    own, other = ([bit + random.normal(0, 0.1, ROWS), random.normal(size=ROWS)] for bit in bits)
    return case(bits[0] ^ bits[1], own, {0: np.nan}, other=other)


def product_ids(seed, products):
    """The ids tell nothing, and many or all of them are new."""
    random = np.random.default_rng(seed)
    labels = random.choice(2, ROWS)
    columns = [labels + random.normal(0, 0.15, ROWS), random.normal(size=ROWS)]
    return case(labels, [*columns, random.choice(products, ROWS).astype(str)], {})


def emptiness_error(fit, seed, rates):
    """Class 1 has these `rates` where the income is empty, and elsewhere. The result is its mean
    probability in new rows with no income, less its share of such training rows."""
    random = np.random.default_rng(seed)
    income, empty = random.normal(size=ROWS), random.random(ROWS) < 0.3
    labels = (random.random(ROWS) < np.where(empty, *rates)).astype(int)
    columns = [np.where(empty, np.nan, income), random.normal(size=ROWS)]
    training, _, emptied = case(labels, columns, {0: np.nan})
    seen = training.labels[empty[:TRAINING_ROWS]].mean()
    return answers(fit(training), emptied).probabilities[:, 1].mean() - seen


def later_dates(seed, days):
    """Weekends decide. The changed rows are of the same weekdays, in the weeks after training."""
    random = np.random.default_rng(seed)
    dates = np.datetime64("2021-03-01") + random.integers(days, size=ROWS)
    later = dates + 7 * (
        1 + (dates.max() - dates).astype(int) // 7 + random.integers(12, size=ROWS)
    )
    columns = [dates, *random.normal(size=(2, ROWS))]
    return case(np.is_busday(dates).astype(int), columns, {0: later})


DECIDING = {
    "deciding category recoded": partial(categories, changes={0: "L"}),
    "deciding category emptied": partial(categories, changes={0: ""}),
    "deciding number emptied": numbers,
    "… whose median is the boundary": boundary,
    "… of three ordered classes": partial(numbers, shares=(0.33, 0.34, 0.33)),
    "… of classes 85 to 15": partial(numbers, shares=(0.85, 0.15)),
    "… with its copy": partial(numbers, shares=(0.33, 0.34, 0.33), copies=2, blanked=(0, 1)),
    "… 0.5% empty in training": partial(numbers, empty=0.005),
    "… 10% empty in training": partial(numbers, empty=0.1),
    "… among 300": partial(numbers, shares=(0.33, 0.34, 0.33), noise=300),
    "… that tells only with another view": only_together,
}
HARMLESS = {
    "deciding number emptied, beside a sound view": second_view,
    "idle number emptied": partial(numbers, blanked=(1,)),
    "idle number emptied, among 300": partial(numbers, noise=300, blanked=(1,)),
    "idle category recoded": partial(categories, changes={1: "z"}),
}
ORDINARY = {
    "5% of 100 columns empty throughout": partial(numbers, noise=100, scattered=0.05, blanked=()),
    "product ids, all new": partial(product_ids, products=10**9),
    "product ids, a third new": partial(product_ids, products=600),
    "later dates, after 3 weeks": partial(later_dates, days=21),
    "later dates, after 4 months": partial(later_dates, days=120),
    "later dates, after 3 years": partial(later_dates, days=1100),
}
CASES = DECIDING | HARMLESS | ORDINARY
