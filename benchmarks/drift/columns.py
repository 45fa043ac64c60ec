"""Faults in one column, and ordinary windows, beside Evidently's defaults."""

from collections import defaultdict

import numpy as np

from benchmarks.markdown import table
from benchmarks.real_data import models
from viewfuse.data import ReadOptions, read_dataset
from viewfuse.data.apply.datasets import align
from viewfuse.schema.columns.category import UNKNOWN

WINDOW, SIZES, DRAWS, MOST_COLUMNS = 1000, (50, 200, 1000, 10_000), 25, 30


def scaled(values, reading, random):
    return None if reading.is_category else 1.5 * values


def stuck(values, reading, random):
    return np.full_like(values, random.choice(values[~np.isnan(values)]))


def emptied(values, reading, random):
    return np.where(random.random(len(values)) < 0.25, np.nan, values)


def renamed(values, reading, random):
    return (
        np.where(random.random(len(values)) < 0.25, UNKNOWN, values)
        if reading.is_category
        else None
    )


FAULTS = {"Scaled": scaled, "Stuck": stuck, "Empty": emptied, "New categories": renamed}


def splits(folder):
    """Half of a table's rows train. Of dsads six subjects do, and the other two are new."""
    for file in sorted((folder / "tables").glob("*.parquet")):
        data = read_dataset(file)
        first = np.random.default_rng(0).permutation(len(data)) < len(data) / 2
        yield file.stem, data.take(first), data.take(~first)
    data = read_dataset(folder / "dsads.parquet", ReadOptions(group="subject"))
    for pair in np.unique(data.groups).reshape(-1, 2):
        new = np.isin(data.groups, pair)
        yield "dsads", data.take(~new), data.take(new)


def readings_of(predictor, rows):
    batch = align(rows, predictor.decoder).batch
    return predictor.drift.readings.of(batch, predictor.run(batch))


def with_viewfuse(check, _):
    def named(values):
        return {(c["view"], c["feature"]) for c in check.judge(values)["columns"] if c["drifted"]}

    return named


def with_evidently(check, training):
    import pandas as pd
    from evidently import Report
    from evidently.presets import DataDriftPreset

    cells = check.readings.each[: check.readings.cell_count]

    def frame(values):
        own = {
            f"c{n}": pd.Series(column).map(str, na_action="ignore") if r.is_category else column
            for n, (r, column) in enumerate(zip(cells, values.T, strict=False))
        }
        return pd.DataFrame(own)

    def named(values):
        found = Report([DataDriftPreset()], include_tests=True).run(frame(values), frame(training))
        failed = (
            t["metric_config"]["params"] for t in found.dict()["tests"] if t["status"] == "FAIL"
        )
        return {cells[int(own["column"][1:])][:2] for own in failed if "column" in own}

    return named


def ordinary_windows(values, groups, random, draws):
    """A window longer than the rows at hand would repeat them, and so has all of them."""
    for size in SIZES:
        for draw in range(draws if size < len(values) else 1):
            own = values if groups is None or draw % 2 else values[groups == random.choice(groups)]
            yield own[random.permutation(len(own))[:size]]


def trial(check, named, values, groups, draws, columns):
    random, found = np.random.default_rng(0), defaultdict(list)
    found["Ordinary"] = [
        bool(named(own)) for own in ordinary_windows(values, groups, random, draws)
    ]
    for position in random.permutation(check.readings.cell_count)[:columns]:
        reading = check.readings.each[position]
        for name, fault in FAULTS.items():
            window = values[random.permutation(len(values))[:WINDOW]]
            changed = fault(window[:, position], reading, random)
            if changed is not None and not np.array_equal(changed, window[:, position], True):
                window[:, position] = changed
                found[name].append(named(window) == {reading[:2]})
    return found


def run(options):
    results = defaultdict(lambda: defaultdict(list))
    tools = {"viewfuse": (with_viewfuse, DRAWS, MOST_COLUMNS)}
    tools |= {"Evidently": (with_evidently, 2, 2)} if options.evidently else {}
    for name, training, test in splits(options.data):
        predictor = models.fit(training, 0)
        known, values = (readings_of(predictor, rows) for rows in (training, test))
        for tool, (make, *effort) in tools.items():
            found = trial(
                predictor.drift, make(predictor.drift, known), values, test.groups, *effort
            )
            for case, outcomes in found.items():
                for title in (name, "All tables") if test.groups is None else (name,):
                    results[tool, title][case] += outcomes
    cases = [*FAULTS, "Ordinary"]
    rows = [
        [title, tool, *(f"{sum(own[c])} of {len(own[c])}" if own[c] else "–" for c in cases)]
        for (tool, title), own in sorted(results.items(), key=lambda item: item[0][::-1])
        if tool == "viewfuse" or title in ("All tables", "dsads")
    ]
    return table(["Data", "Tool", *FAULTS, "False alarms"], rows)
