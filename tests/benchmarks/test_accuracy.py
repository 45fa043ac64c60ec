from itertools import product

import numpy as np
import pytest
import torch

from benchmarks import page
from benchmarks.accuracy import baselines, classical, networks, sets, tables, trials
from benchmarks.stored import kept, trial_path
from tests.support.synthetic import arrays, blobs
from viewfuse.errors import DataError


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(networks, "LEAST_STEPS", 40)
    monkeypatch.setattr(networks, "EPOCHS", 1)
    monkeypatch.setattr(classical, "TREES", 10)


@pytest.fixture(scope="module")
def rows():
    data = blobs(200, classes=(0, 1, 2))
    return sets.LabelledViews(arrays(data), data.labels)


def test_dempsters_rule_agrees_with_its_form_in_beliefs():
    evidence = np.random.default_rng(0).gamma(1, 5, (2, 4))
    strength = evidence.sum(axis=1) + 4
    (b1, b2), (u1, u2) = evidence / strength[:, None], 4 / strength
    agreement = 1 - (np.outer(b1, b2).sum() - b1 @ b2)
    belief, doubt = (b1 * b2 + b1 * u2 + b2 * u1) / agreement, u1 * u2 / agreement
    assert networks.dempster(torch.tensor(evidence)).numpy() == pytest.approx(4 * belief / doubt)


@pytest.mark.parametrize("name", baselines.BASELINES)
def test_each_baseline_learns_and_survives_the_protocols(name, rows):
    settings = {key: values[-1] for key, values in baselines.BASELINES[name].grid.items()}
    found = trials.try_baseline(rows, name, {"settings": settings, "temperature": 1.0}, seed=0)
    assert found["clean"]["accuracy"] > 0.9
    assert found["missing"]["accuracy"] > 0.6
    assert np.isfinite(found["missing"]["nll"])


def test_tuning_takes_the_lowest_held_out_nll(rows):
    found = baselines.tune("svm", list(rows.views.values()), rows.labels)
    assert found["nll"] == min(trial["nll"] for trial in found["tried"]) < 0.2


def test_finished_work_is_kept_until_its_inputs_change(tmp_path):
    calls = []

    def run(inputs, fresh=False):
        calls.append(None)
        return kept(tmp_path / "a" / "b.json", inputs, lambda: {"call": len(calls)}, fresh)["call"]

    assert [run(1), run(1), run(2), run(2, fresh=True)] == [1, 1, 3, 4]


def store(folder, method, name, accuracies):
    inputs = {"settings": {"c": 1}, "temperature": 1, "mgp": {"paper": {"epochs": 3}}}
    for seed, accuracy in enumerate(accuracies):
        clean = {"accuracy": accuracy, "nll": 0.1, "ece": 0.03, "ece_floor": 0.02}
        result = {"clean": clean, "noise": {"accuracy": accuracy / 2}}
        kept(trial_path(folder, method, name, seed), inputs, result.copy, fresh=True)


def written(path, *folders):
    """The page after `--write-docs` with each results folder in turn."""
    names = ("mgp", "etp", "rivals", "comparison", "paper", "tuning")
    path.write_text("before\n" + "".join(f"<!-- {n} -->\nold {n}\n<!-- /{n} -->\n" for n in names))
    for folder in folders:
        page.rewrite(path, tables.sections(folder, page.read_cells(path)))
    return path.read_text(encoding="utf-8")


def test_tables_give_the_mean_and_spread_and_replace_only_their_own_place(tmp_path):
    store(tmp_path, "mgp", "cub", (0.92, 0.94))
    text = written(tmp_path / "page.md", tmp_path)
    assert "| Seeds | – | 2 | – | – |" in text
    assert "| 93.00 ± 1.41 |" in text
    assert "| 0.100 ± 0.000 |" in text
    assert ("before" in text, "old etp" in text, "old mgp" in text) == (True, True, False)


def test_a_near_ood_figure_is_shown_once_every_seed_has_it(tmp_path):
    store(tmp_path, "mgp", "cub", (0.92, 0.94))
    for seed, (auroc, cell) in enumerate([(0.7, "–"), (0.9, "0.800 ± 0.141")]):
        kept(
            trial_path(tmp_path / "near_ood_random", "mgp", "cub", seed), {}, {"auroc": auroc}.copy
        )
        assert f"AUROC, random classes | – | {cell} |" in written(tmp_path / "page.md", tmp_path)


def test_results_from_several_machines_give_the_page_that_one_would(tmp_path):
    runs = list(product(("mgp", "etp", "paper", "svm", "tmc"), ("cub", "pie")))
    for number, (method, name) in enumerate(runs):
        for folder in ("all", f"machine{number}"):
            store(tmp_path / folder, method, name, (0.9, 0.8 + number / 100))
    whole = written(tmp_path / "page.md", tmp_path / "all")
    assert "85.00 against 89.00, TMC **behind**" in whole
    machines = [tmp_path / f"machine{number}" for number in range(len(runs) + 1)]
    assert written(tmp_path / "page.md", *machines) == whole


def test_a_figure_gives_way_only_to_one_with_as_many_seeds(tmp_path, capsys):
    for folder, accuracies in {"first": (0.5, 0.5), "short": (0.6,), "again": (0.7, 0.7)}.items():
        store(tmp_path / folder, "mgp", "cub", accuracies)
    first, short, again, path = (tmp_path / n for n in ("first", "short", "again", "page.md"))
    assert written(path, first, short) == written(path, first)
    assert "the page's 2 seeds stand" in capsys.readouterr().err
    assert written(path, first, again) == written(path, again) != written(path, first)


def test_another_copy_of_a_set_is_refused(tmp_path):
    (tmp_path / sets.SETS["pie"].file).write_bytes(b"other")
    with pytest.raises(DataError, match="SHA-256"):
        sets.load(tmp_path, "pie")


def test_the_split_is_stratified_and_keeps_test_rows_out_of_training(shared_data):
    training, test = sets.load(shared_data, "cub").split(0)
    assert np.bincount(test.labels).tolist() == [12] * 10
    assert not {row.tobytes() for row in test.views["image"]} & {
        row.tobytes() for row in training.views["image"]
    }
