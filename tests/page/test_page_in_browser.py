"""The pages at / and /docs, in Chromium, against a real server."""

import base64
import json
import re
import shutil
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.mixed_model import CLASSES, COLOURS, NAME, TABLE, mixed_views
from tests.support.server import serving, wait_until
from tests.support.synthetic import WIDTHS, arrays, blobs
from viewfuse import Predictor
from viewfuse.client import Client


def visit(page, server, model):
    page.goto(f"{server.url}/?model={quote(model)}")
    return settled(page)


def settled(page):
    """The instance that was sent last, once its answer is on the screen."""
    page.wait_for_selector("#answer[aria-busy=false]")
    return json.loads(page.text_content("#request").split("\n\n", 1)[1])["instances"][0]


def paste(page, text):
    if page.is_hidden("#pasted"):
        page.click("#paste-toggle")
    page.fill("#pasted", text)
    page.get_by_role("button", name="Use this row").click()


def accepted(page, text):
    paste(page, text)
    expect(page.locator("#paste")).to_be_hidden()
    return settled(page)


def numbers(page, selector):
    texts = page.locator(selector).all_text_contents()
    return np.array([re.findall(r"[\d.]+", text) for text in texts], dtype=float) / 100


def assert_shows_the_answer(page, artifact):
    predictor = Predictor.load(artifact, device="cpu")
    answer = predictor.predict({name: [value] for name, value in settled(page).items()})
    mean, deviation = answer.probabilities[0], np.sqrt(answer.variance[0])
    assert page.text_content(".label") == answer.label[0]
    np.testing.assert_allclose(numbers(page, ".figure").T, [mean, deviation], atol=0.0011)
    np.testing.assert_allclose(numbers(page, ".weight").T, answer.view_weights, atol=0.0011)
    kept = np.compress(answer.prediction_set[0], answer.classes).tolist()
    assert page.locator(".kept th").all_text_contents() == kept
    for flag in ("ood", "conflict"):
        assert page.text_content(f"#{flag} .badge") == ("yes" if getattr(answer, flag) else "no")
    for row, share, spread in zip(page.locator(".plot").all(), mean, deviation, strict=True):
        track, bar = (row.locator(part).bounding_box() for part in (".track", ".bar"))
        assert bar["width"] / track["width"] == pytest.approx(share, abs=0.01)
        if spread > 0.02:
            width = row.locator(".whisker").bounding_box()["width"] / track["width"]
            assert width == pytest.approx(min(share + spread, 1) - max(share - spread, 0), abs=0.01)
    return answer


def test_by_keyboard_switch_a_view_off_and_put_noise_on_others(page, server, folder):
    example = visit(page, server, "blobs")
    before = assert_shows_the_answer(page, folder / "blobs")

    def tab_to(target):
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                return
        pytest.fail("the Tab key never reaches it")

    tab_to(page.get_by_role("switch", name="image"))
    page.keyboard.press("Space")
    assert list(settled(page)) == ["caption", "sound"]
    tab_to(page.get_by_label("Noise on caption"))
    page.keyboard.press("End")
    after = assert_shows_the_answer(page, folder / "blobs")
    assert after.view_ood[0].tolist() == [False, True, False]
    assert after.view_weights[0, 1] < before.view_weights[0, 1]
    assert page.locator(".view.strange .switch").all_text_contents() == ["caption"]
    expect(page.get_by_role("group", name="image")).to_contain_text("missing")

    for name in ("caption", "sound"):
        page.get_by_role("switch", name=name).uncheck()
    expect(page.get_by_role("alert")).to_have_text("Switch on at least one view.")
    expect(page.locator("#main")).to_have_class("stale")
    page.get_by_role("button", name="Load example").press("Enter")
    assert settled(page) == example
    expect(page.get_by_role("alert")).to_be_hidden()

    page.select_option("#model", "blobs-etp")
    expect(page.locator("#uncertainty")).to_contain_text("could shrink with more training data")
    page.get_by_label("Noise on image").fill("1")
    assert_shows_the_answer(page, folder / "blobs-etp")


def test_pasted_rows(page, server):
    visit(page, server, "blobs")
    row = {name: [i - 1.5 for i in range(width)] for name, width in WIDTHS.items()}
    cells = [str(value) for values in row.values() for value in values]
    header = ",".join(f"Sound.{i}" for i in range(3))
    for text, expected in [
        (json.dumps({"instances": [row]}), row),
        (json.dumps({"sound": row["sound"], "image": None}), {"sound": row["sound"]}),
        ("\t".join(cells) + "\r\n", row),
        (";".join(cells).replace(".", ","), row),
        (",".join([""] * 8 + cells[8:]), {"caption": row["caption"], "sound": row["sound"]}),
        (f"id,{header}\n7,1,2,3", {"sound": [1, 2, 3]}),
    ]:
        assert accepted(page, text) == expected
    for text, message in [
        ("1 2 3", "expected 16 cells (image 8, caption 5, sound 3), got 3"),
        ("{", "not valid JSON"),
        ('{"sound": [1]}', "expected 3 features, got 1"),
        (",".join(['5" long', *cells[1:]]), "column 'image.0': expected a number"),
    ]:
        paste(page, text)
        expect(page.get_by_role("alert")).to_contain_text(message)
        assert settled(page) == {"sound": [1, 2, 3]}
        expect(page.locator("#main")).to_have_class("stale")

    row = accepted(page, f'{header},weather\n"2,831",1.5,N/A,"a\nb"')
    assert row["sound"][:2] == [2831, 1.5]
    expect(page.locator("#main")).not_to_have_class("stale")
    for phrase in (
        "Left out 'weather'",
        "nothing for the view 'caption'",
        "unknown: sound.2",
    ):
        expect(page.locator("#notice")).to_contain_text(phrase)
    page.get_by_role("group", name="sound").get_by_text("Edit values").click()
    field = page.get_by_role("group", name="sound").get_by_label("feature 1")
    field.fill("55%")
    page.keyboard.press("Tab")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("unit|percent|%"))
    field.fill("5.5e-1")
    page.keyboard.press("Tab")
    expect(page.locator("#request")).to_contain_text("0.55")
    assert settled(page) == {"sound": [2831, 0.55, row["sound"][2]]}


def test_every_kind_of_view_on_a_phone_with_names_that_stay_text(page, server, folder, tmp_path):
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, server, NAME)
    views, _ = mixed_views(2, seed=5)
    Image.fromarray(views["photo"][1]).save(tmp_path / "photo.png")
    page.get_by_label("Image file for photo").set_input_files(tmp_path / "photo.png")
    encoded = base64.b64encode((tmp_path / "photo.png").read_bytes()).decode()
    expect(page.locator("#request")).to_contain_text(encoded)
    page.get_by_label("Text of note").fill("hedge <b>song</b>")
    for summary in page.get_by_text("Edit values").all():
        summary.click()
    page.get_by_label("<i>colour</i>").select_option(COLOURS[2])
    settled(page)
    page.get_by_label("Values of __proto__").fill("0.5\n" * 30)
    page.keyboard.press("Tab")
    clean = settled(page)
    assert (clean["note"], clean[TABLE][1]) == ("hedge <b>song</b>", COLOURS[2])
    assert clean["__proto__"] == [0.5] * 30

    for slider in page.get_by_role("slider").all():
        slider.fill("0.5")
    noisy = settled(page)
    assert [noisy[name] != clean[name] for name in views] == [True] * 4
    assert_shows_the_answer(page, folder / NAME)
    assert page.locator(".classes th").all_text_contents() == list(CLASSES)
    assert page.locator(".switch").all_text_contents() == list(views)
    assert page.locator("body :is(img, script, b, i, u)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    expect(page.locator("#summary")).to_be_in_viewport()

    table = 'note,span,<i>colour</i>,mass\n"sea, fish",2,"red, ""deep""",1'
    assert accepted(page, table) == {TABLE: [1, COLOURS[2], 2], "note": "sea, fish"}
    page.get_by_label("Image file for photo").set_input_files(__file__)
    expect(page.get_by_role("alert")).to_contain_text("expected a PNG or JPEG image")


def test_of_many_classes_the_likeliest_are_shown(page, server):
    def with_twenty_classes(route):
        body = route.fetch().json()
        body["classes"] = list(range(20))
        shares = [number / 190 for number in range(20)]
        body["predictions"][0] |= {"label": 18, "probabilities": shares, "variance": [0] * 20}
        route.fulfill(json=body)

    page.route("**/*:predict", with_twenty_classes)
    visit(page, server, "blobs")
    assert page.locator(".classes th").all_text_contents() == [str(n) for n in range(19, 7, -1)]
    expect(page.locator("#result")).to_contain_text("The other 8 share 14.7%.")
    assert page.text_content(".chance") == "9.5%"  # The label's own, which is not the largest.


def test_classes_with_a_long_common_prefix_can_be_told_apart_on_a_phone(page, server):
    names = [f"Neoplasm_of_the_lower_respiratory_tract_stage_{n}" for n in range(15)]

    def with_long_names(route):
        body = route.fetch().json()
        body["classes"] = names
        shares = [number / 105 for number in range(15)]
        body["predictions"][0] |= {"label": names[14], "probabilities": shares, "variance": shares}
        route.fulfill(json=body)

    page.route("**/*:predict", with_long_names)
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, server, "blobs")
    ends = page.locator(".classes bdi").evaluate_all(
        """nodes => nodes.map(node => {
            const last = document.createRange(), text = node.firstChild;
            last.setStart(text, text.length - 1), last.setEnd(text, text.length);
            return last.getBoundingClientRect().right <= node.getBoundingClientRect().right + 1;
        })"""
    )
    assert ends == [True] * 12
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_the_page_follows_models_that_come_change_and_go(page, server, folder):
    page.clock.install()
    page.goto(f"{server.url}/?model=late")
    expect(page.get_by_role("alert")).to_contain_text("no model “late”")
    expect(page.locator("#main")).to_be_hidden()

    def soon(selector, phrase):
        wait_until(lambda: page.clock.run_for(3000) or phrase in page.text_content(selector))

    shutil.copytree(folder / "blobs", folder / "late")
    soon("#about", "MGP")
    assert (page.input_value("#model"), list(settled(page))) == ("late", list(WIDTHS))
    shutil.copytree(folder / NAME, folder / "late", dirs_exist_ok=True)
    soon("#notice", "Its views have changed")
    assert "photo" in settled(page)
    expect(page.get_by_role("alert")).to_be_hidden()
    shutil.rmtree(folder / "late")
    soon("#error", "no model “late”")
    page.select_option("#model", "blobs")
    expect(page.locator("#about")).to_contain_text("MGP")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_an_api_key_and_a_model_that_is_replaced(page, mgp_artifact, etp_artifact, tmp_path):
    shutil.copytree(mgp_artifact, tmp_path / "live")
    with serving(tmp_path, "--reload-seconds", 0.1, env={"VIEWFUSE_API_KEY": "clé"}) as server:
        page.goto(server.url)
        for key in ("wrong", "clé"):
            expect(page.get_by_label("API key")).to_be_focused()
            page.keyboard.type(f"{key}\n")
            if key == "wrong":
                expect(page.get_by_role("alert")).to_have_text("The server refused that API key.")
        expect(page.locator("#about")).to_contain_text("MGP")
        page.reload()
        settled(page)

        shutil.copytree(etp_artifact, tmp_path / "live", dirs_exist_ok=True)
        key = {"Authorization": "Bearer clé".encode()}
        wait_until(lambda: '"etp"' in httpx.get(f"{server.url}/v1/models", headers=key).text)
        page.get_by_label("Noise on sound").fill("0.1")
        assert_shows_the_answer(page, etp_artifact)
        expect(page.locator("#about")).to_contain_text("ETP")
    page.get_by_label("Noise on sound").fill("0.2")
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")


def test_docs_lists_every_route_and_each_can_be_sent(page, server):
    document = httpx.get(f"{server.url}/openapi.json").json()
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(f"{server.url}/docs")
    paths = [path for path, methods in document["paths"].items() for _ in methods]
    expect(page.locator("summary code")).to_have_count(len(paths))
    assert sorted(page.locator("summary code").all_text_contents()) == sorted(paths)
    assert (
        page.evaluate(
            "[...document.links].filter(a => a.hash && !document.getElementById(a.hash.slice(1)))"
        )
        == []
    )
    # One at a time, the clicks would cost seconds in drawing frames.
    page.locator("summary").evaluate_all("nodes => nodes.forEach(node => node.click())")
    fields = page.locator("main :is(input[required], textarea)")
    wait_until(lambda: fields.evaluate_all("nodes => nodes.every(node => node.value)"))
    page.locator("main button").evaluate_all("nodes => nodes.forEach(node => node.click())")
    no_store = "^404 Not Found[^}]*start it with --store"
    shown = page.locator("summary code").all_text_contents()
    answers = [no_store if re.search("/rows|:feedback", path) else "^200 OK" for path in shown]
    expect(page.locator("details pre")).to_have_text([*map(re.compile, answers)])
    assert page.evaluate("document.documentElement.scrollWidth") == 340

    predict = page.locator("details", has_text=":predict").first
    predict.get_by_label("name").fill("blobs-etp")
    predict.get_by_role("button").click()
    expect(predict.locator("pre")).to_contain_text('"model": "blobs-etp"')


def test_the_explanation_is_drawn_and_follows_the_controls(page, server, folder):
    visit(page, server, NAME)
    page.click("#why summary")
    expect(page.locator("#shares tr")).to_have_count(4)
    for view in (TABLE, "__proto__", "note"):
        page.get_by_role("group", name=view, exact=True).get_by_role("switch").uncheck()
    (found,) = Predictor.load(folder / NAME, device="cpu").explain([settled(page)])
    for table, effects in (
        ("shares", list(found["views"].values())),
        ("drivers", [feature["effect"] for feature in found["features"]]),
    ):
        texts = page.locator(f"#{table} .effect").all_text_contents()
        assert [float(t.replace("−", "-")) for t in texts] == pytest.approx(effects, abs=0.006)
    assert page.locator(".regions span").count() == len(found["features"]) > 0


def test_the_answer_is_for_the_values_shown(page, server):
    visit(page, server, NAME)
    page.get_by_text("Edit values").first.click()
    page.get_by_label("mass").fill("abc")
    page.get_by_role("slider").last.fill("0.5")
    page.wait_for_selector("#answer[aria-busy=false]")
    expect(page.locator("#error")).to_contain_text("mass")
    page.get_by_label("mass").fill("1.25")
    assert 1.25 in list(settled(page)[TABLE])


def test_the_drift_page_plots_the_columns_that_moved(page, mgp_artifact):
    views = arrays(blobs(300, seed=5))
    views["sound"][:, 1] = 0.5
    with serving(mgp_artifact) as server, Client(server.url) as client:
        page.goto(f"{server.url}/drift")
        expect(page.locator("#verdict")).to_contain_text("Too little traffic")
        answers = client.predict("blobs", views)
        page.reload()
        expect(page.locator("#verdict")).to_have_text("Drift in the latest 300 rows: 1 column.")
        expect(page.locator("#columns")).to_contain_text("stuck at 0.5")
        assert numbers(page, "#columns td:last-child").max() == 1
        expected = answers.probabilities.max(axis=1).mean()
        assert numbers(page, "#expected .figure") == pytest.approx(expected, abs=0.001)
