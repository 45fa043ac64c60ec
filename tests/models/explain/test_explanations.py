"""Explanations, against shap and against predictions for rows that are changed by hand."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.support.synthetic import arrays, blobs
from viewfuse import Predictor
from viewfuse.data.apply.decoder import Decoder
from viewfuse.errors import SettingsError
from viewfuse.explain.explainer import Explainer
from viewfuse.explain.features import Words
from viewfuse.explain.ranking import FeatureRanking
from viewfuse.schema.views.text import TextView
from viewfuse.schema.views.vector import VectorView

FORMATS = Path(__file__).parents[2] / "formats"
STORED = ["1/mgp", "1/etp", "2/mgp", "2/etp"]


@cache
def stored(name):
    instances = json.loads((FORMATS / f"{name}.json").read_text())["instances"]
    return Predictor.load(FORMATS / name, device="cpu", threads=1), instances


def odds(predictor, instance, label):
    chances = predictor.predict([instance]).probabilities[0].astype(float)
    own = np.array(predictor.classes) == label
    return np.log(chances[own].sum() / chances[~own].sum())


def listed(explanation, view):
    return {f["feature"]: f for f in explanation["features"] if f["view"] == view}


@pytest.mark.parametrize("name", ["1/mgp", "1/etp"])
def test_shares_agree_with_shap_and_format_1_has_equal_priors(name):
    shap = pytest.importorskip("shap")
    predictor, (instance, *_) = stored(name)
    (found,) = predictor.explain([instance])
    views, prior = list(found["views"]), np.log(1 / 2)

    def game(masks):
        subsets = (
            {v: instance[v] for v in np.compress(mask > 0, views).tolist()} for mask in masks
        )
        return np.array([odds(predictor, s, found["label"]) if s else prior for s in subsets])

    reference = shap.KernelExplainer(game, np.zeros((1, len(views))))
    expected = reference.shap_values(np.ones(len(views)), l1_reg=False)
    assert list(found["views"].values()) == pytest.approx(expected, abs=1e-3)


def test_shares_add_up_to_the_log_odds_less_those_of_the_training_rows(tmp_path):
    from viewfuse.artifact.store import Artifact
    from viewfuse_training.pipeline import train, update

    data = blobs(150)
    trained = train(data.take((data.labels != "wren") | (np.arange(150) < 60)), device="cpu")
    wrens = int((data.labels[:60] == "wren").sum())
    predictor, counts = trained.predictor(), {"gull": 50, "tern": 50, "wren": wrens}
    views = arrays(blobs(6, seed=1))
    for index, found in enumerate(predictor.explain(views)):
        row, own = {v: rows[index].tolist() for v, rows in views.items()}, counts[found["label"]]
        expected = odds(predictor, row, found["label"]) - np.log(own / (100 + wrens - own))
        assert sum(found["views"].values()) == pytest.approx(expected, abs=1e-3)
    trained.save(tmp_path / "model")
    child = update(Artifact.open(tmp_path / "model"), blobs(30, seed=2), device="cpu")
    assert child.manifest.figures["class_counts"] == [60, 60, wrens + 10]


@pytest.mark.parametrize("name", STORED)
def test_every_row_gets_its_label_and_only_flagged_rows_are_strange(name):
    predictor, instances = stored(name)
    answers, found = predictor.predict(instances), predictor.explain(instances, top=4)
    flagged = answers.ood | answers.conflict | (answers.view_ood | answers.view_conflict).any(1)
    assert [row["label"] for row in found] == answers.label.tolist()
    assert ["strange" in row for row in found] == flagged.tolist()
    for row, instance in zip(found, instances, strict=True):
        sizes = [abs(feature["effect"]) for feature in row["features"]]
        assert 0 < len(sizes) <= 4
        assert sizes == sorted(sizes, reverse=True)
        assert all(share == 0 for view, share in row["views"].items() if view not in instance)
    assert predictor.explain(instances[2:3], top=4) == found[2:3]


def test_a_number_is_compared_with_its_median_and_a_category_with_the_others():
    predictor, (instance, *_) = stored("2/mgp")
    (found,) = predictor.explain([instance], top=99)
    sound, label, cells = listed(found, "sound"), found["label"], instance["sound"]
    median = predictor.manifest.views[2].fill[0]
    other = {"dawn": "dusk", "dusk": "dawn"}[cells[3]]
    whole, *changed = (
        odds(predictor, instance | {"sound": row}, label)
        for row in (cells, [median, *cells[1:]], [*cells[:3], other])
    )
    assert (sound["pitch"]["value"], sound["hour"]["value"]) == (cells[0], cells[3])
    assert sound["pitch"]["effect"] == pytest.approx(whole - changed[0], abs=1e-4)
    assert sound["hour"]["effect"] == pytest.approx((whole - changed[1]) / 2, abs=1e-4)


def test_words_are_deleted_and_regions_painted_over():
    predictor, (instance, *_) = stored("1/etp")
    instance = instance | {"note": "Tern perhaps a tern"}
    (found,) = predictor.explain([instance], top=99)
    whole = odds(predictor, instance, found["label"])
    without = odds(predictor, instance | {"note": "perhaps a"}, found["label"])
    assert listed(found, "note")["tern"]["value"] == "Tern"
    assert listed(found, "note")["tern"]["effect"] == pytest.approx(whole - without, abs=1e-4)
    region, photo = next(iter(listed(found, "photo").values())), np.array(instance["photo"])
    box = region["value"]
    photo[box["top"] : box["bottom"], box["left"] : box["right"]] = np.median(photo)
    painted = odds(predictor, instance | {"photo": photo.tolist()}, found["label"])
    assert region["effect"] == pytest.approx(whole - painted, abs=1e-4)
    assert predictor.explain({v: [value] for v, value in instance.items()}, top=99) == [found]


def test_a_lone_word_is_all_the_evidence():
    (found,) = stored("1/etp")[0].explain([{"id": "r1", "note": "wren"}])
    assert found["id"] == "r1"
    assert found["features"][0]["effect"] == pytest.approx(found["views"]["note"], abs=1e-4)


def test_words_of_other_scripts_stay_whole():
    words = Words(TextView(name="t", width=64), None, None, "हिन्दी don't 好吃!")
    assert [words.describe(n)[0] for n in words.owners] == ["हिन्दी", "don't", "好", "吃", "!"]


@pytest.mark.parametrize("name", STORED)
def test_two_wild_cells_are_both_named_as_strange(name):
    predictor, (instance, *_) = stored(name)
    caption = [*instance["caption"][:2], 900, instance["caption"][3], -900]
    (found,) = predictor.explain([instance | {"caption": caption}])
    first = {(f["view"], f["feature"], f["value"]) for f in found["strange"][:2]}
    assert first == {("caption", "2", 900), ("caption", "4", -900)}


def test_a_row_whose_only_flag_is_a_views_conflict_is_strange():
    predictor, (instance, *_) = stored("2/mgp")
    batch = predictor.decoder.from_views({view: [value] for view, value in instance.items()})

    def strange(raised):
        def graph(copies):
            outputs = predictor.run(copies)
            flags = ("ood", "view_ood", "conflict", "view_conflict")
            return outputs | {flag: np.full_like(outputs[flag], flag == raised) for flag in flags}

        return next(predictor.explainer.explain(graph, batch)).get("strange")

    assert strange("view_conflict")
    assert (strange("view_conflict"), strange(None)) == (strange("conflict"), None)


def test_a_very_wide_view_is_searched_in_blocks_within_the_stated_cost():
    spec, rows = VectorView(name="genes", width=6000), []
    manifest = stored("1/mgp")[0].manifest.model_copy(update={"views": (spec,), "classes": (0, 1)})
    slopes = np.full(spec.width, 1e-4)
    slopes[[17, 5999]] = 2, -1

    def graph(batch):
        rows.append(len(batch))
        chance, zeros = 1 / (1 + np.exp(-batch.inputs[0] @ slopes)), np.zeros(len(batch))
        outputs = dict.fromkeys(("label", "ood", "ood_score", "conflict", "conflict_score"), zeros)
        outputs |= dict.fromkeys(("view_ood", "view_ood_score", "view_conflict"), zeros[:, None])
        return outputs | {"probabilities": np.column_stack([chance, 1 - chance])}

    decoder = Decoder([spec], {})
    explainer = Explainer(manifest, decoder)
    (found,) = explainer.explain(graph, decoder.from_views({"genes": np.ones((1, 6000))}), 2)
    effects = {f["feature"]: f["effect"] for f in found["features"]}
    assert effects == pytest.approx({"17": 2, "5999": -1})
    assert sum(rows) <= explainer.cost < spec.width


def test_a_ranking_counts_an_unlisted_feature_as_nothing():
    def row(feature, effect):
        return {
            "views": {"a": effect},
            "features": [{"view": "a", "feature": feature, "effect": effect}],
        }

    summary = FeatureRanking([row("x", 3), row("y", -2), row("y", 4)]).summary(top=1)
    assert summary["views"] == {"a": 3}
    assert summary["features"] == [{"view": "a", "feature": "y", "effect": 2}]


def test_a_bad_top_is_refused():
    predictor, instances = stored("1/mgp")
    with pytest.raises(SettingsError, match="top: expected"):
        predictor.explain(instances, top=0)
