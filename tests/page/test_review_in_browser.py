"""The review page, in Chromium, with names and rows that would break a careless page."""

from urllib.parse import quote

import pytest
from tokenizers import Tokenizer, models

from tests.service.store.asking import Asker
from tests.service.toy import write_toy
from tests.support.mixed_model import CLASSES, COLOURS, FEATURES, NAME, TABLE, mixed_views
from tests.support.schema import categories
from tests.support.server import serving
from viewfuse.images import encode_image
from viewfuse.schema.views.image import ImageView
from viewfuse.schema.views.text import TextView
from viewfuse.schema.views.vector import VectorView

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x onerror=alert(3)> sea\n=cliff"
VIEWS = (
    VectorView(
        name=TABLE, width=3, features=FEATURES, columns=categories({1: COLOURS}), fill=(0, 0, 0)
    ),
    VectorView(name="__proto__", width=30, low=[0] * 30, high=[1] * 30),
    ImageView(name="photo", width=192, image_shape=(8, 8, 3)),
    TextView(name="note", width=4, tokenizer="tokenizer.json"),
)


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    files = {"tokenizer.json": Tokenizer(models.WordLevel({"?": 0}, "?")).to_str().encode()}
    write_toy(folder / NAME, views=VIEWS, example={"note": "sea"}, classes=CLASSES, files=files)
    with serving(folder, "--store", f"sqlite:///{folder}/rows.db", "--capture-share", 1) as server:
        yield server


@pytest.fixture
def asker(server):
    """With 25 unlabelled rows."""
    views, _ = mixed_views(25, seed=1)
    rows = [
        {
            "id": f"<b>{row}</b>/",
            TABLE: {"mass": views[TABLE][row][0], "span": 40 * (row % 2)},
            "__proto__": views["__proto__"][row].tolist(),
            "photo": encode_image(views["photo"][row]),
            "note": MARKUP,
        }
        for row in range(25)
    ]
    with Asker(server, quote(NAME, safe="")) as asker:
        for name in {*asker.labels(), *(row["id"] for row in asker.rows())}:
            asker.delete(f"{asker.path}/rows/{quote(str(name), safe='')}")
        asker.answers = {answer["id"]: answer["label"] for answer in asker.predict(rows)}
        yield asker


def open_review(page, server):
    page.goto(f"{server.url}/review?model={quote(NAME)}")
    return page.locator("#row-id").inner_text()


def press(page, *keys, moves=True):
    """The id of the next row."""
    page.wait_for_selector("#main[aria-busy=false]")
    before = page.locator("#row-id").inner_text()
    for key in keys:
        page.keyboard.press(key)
    if moves:
        expect(page.locator("#row-id")).not_to_have_text(before)
        page.wait_for_selector("#main[aria-busy=false]")
    return page.locator("#row-id").inner_text()


def test_rows_are_labelled_by_keyboard(page, server, asker):
    first = open_review(page, server)
    expect(page.locator("#reasons")).to_contain_text("does not look like the training data")
    assert page.locator(".text").inner_text() == MARKUP
    assert page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)") == [8]
    expect(page.locator(".cells").first).to_contain_text("<i>colour</i>empty")
    second = press(page, "Enter")
    third = press(page, *"CONS", "Enter")
    page.keyboard.type("\u200b")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("Not saved: expected a name")
    press(page, "Backspace", moves=False)
    page.keyboard.type("<u>new</u>")
    page.keyboard.press("Enter")  # Alone, it makes no class.
    skipped = press(page, "ArrowDown", "Enter")
    expect(page.locator("#status")).to_have_text("Saved <u>new</u>. You have labelled 3.")
    mistaken = press(page, "ArrowRight")
    press(page, *"<u", "Enter")
    assert asker.labels()[mistaken] == "<u>new</u>"
    assert press(page, "ArrowLeft") == mistaken
    assert asker.labels() == {first: asker.answers[first], second: CLASSES[1], third: "<u>new</u>"}
    assert page.locator("u, b, i, script:not([src])").count() == 0

    for _ in range(20):
        assert press(page, "Enter") != skipped
    page.keyboard.press("Enter")
    expect(page.locator("#empty")).to_contain_text("You skipped 1")
    page.wait_for_selector("#main[aria-busy=false]", state="attached")
    page.keyboard.press("Enter")
    expect(page.locator("#row-id")).to_have_text(skipped)


def test_a_second_person_on_a_phone_gets_other_rows(browser, page, server, asker):
    phone = browser.new_page(viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True)
    own, other = [open_review(page, server)], [open_review(phone, server)]
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    first_view, classes = (
        phone.locator(name).first.bounding_box() for name in (".view", "#choice")
    )
    assert 0 < first_view["y"] < classes["y"] - 250  # Room for a picture, with no scrolling.
    for _ in range(11):
        own.append(press(page, "Enter"))
        if len(other) < 5:
            phone.wait_for_selector("#main[aria-busy=false]")
            phone.get_by_role("option", name="constructor").tap()
            expect(phone.locator("#row-id")).not_to_have_text(other[-1])
            other.append(phone.locator("#row-id").inner_text())
    assert len({*own, *other}) == 12 + 5
    phone.on("dialog", lambda dialog: dialog.accept())
    phone.wait_for_selector("#main[aria-busy=false]")
    phone.get_by_text("Delete this row").tap()
    expect(phone.locator("#status")).to_have_text("Deleted a row.")
    assert (len(asker.labels()), len(asker.rows())) == (15, 9)
    phone.close()


def test_a_long_number_as_id_is_not_rounded_to_its_neighbour(page, server, asker):
    asker.label(dict.fromkeys(asker.answers, CLASSES[0]))
    asker.predict([{"id": 2**53 + step, "note": "sea"} for step in (0, 1)])
    asker.label({2**53: CLASSES[0]})
    assert open_review(page, server) == str(2**53 + 1)
    page.keyboard.type("CONS")
    page.keyboard.press("Enter")
    expect(page.locator("#empty")).to_be_visible()
    labels = asker.labels()
    assert (labels[2**53], labels[2**53 + 1]) == (CLASSES[0], CLASSES[1])


def test_two_tabs_lose_no_label_and_any_label_can_be_corrected(window, page, server, asker):
    asker.label(dict.fromkeys(list(asker.answers)[3:], CLASSES[0]))
    other, first = window.new_page(), open_review(page, server)
    assert open_review(other, server) == first  # The last rows are shown, though they are held.
    expect(other.locator("#remaining")).to_have_text("3 without a label")
    page.get_by_role("option", name="constructor").dblclick()
    press(other, *CLASSES[0][:4], "Enter", moves=False)
    expect(other.locator("#given strong")).to_have_text("constructor")
    assert (len(asker.labels()), asker.labels()[first]) == (23, "constructor")
    other.close()

    open_review(page, server)
    page.get_by_text("Labelled rows").click()
    page.fill("#find-id", first)
    expect(page.locator("#labelled-rows li")).to_have_count(1)
    page.get_by_role("button", name="Change").click()
    expect(page.locator("#classes [aria-selected=true] bdi")).to_have_text("constructor")
    press(page, *CLASSES[0][:4], "Enter")
    expect(page.locator("#labelled-rows")).to_contain_text("before: constructor")
    assert set(asker.labels().values()) == {CLASSES[0]}


def test_typing_during_a_save_is_kept_and_numbers_and_accents_are_too(page, server, asker):
    asker.label(dict.fromkeys(asker.answers, "élevé"), new_class=True)
    asker.predict([{"id": f"n{row}", TABLE: {"mass": 123456789, "span": 0.1}} for row in range(2)])
    open_review(page, server)
    assert page.locator("dd").all_text_contents() == ["123456789", "empty", "0.1"]
    held = []
    page.route(lambda url: url.endswith(":feedback"), lambda route: held.append(route))
    press(page, "Enter", "Enter", *"eleve", moves=False)
    held[0].continue_()
    expect(page.locator("#status")).to_contain_text("You have labelled 1.")
    expect(page.locator("#classes [aria-selected=true] bdi")).to_have_text("élevé")
    assert len(held) == 1


def test_trials_are_not_kept_and_the_forms_of_the_store_work_as_filled(page, server, asker):
    page.goto(f"{server.url}/?model={quote(NAME)}")
    page.wait_for_selector("#answer[aria-busy=false]")
    page.get_by_text("Label rows").click()
    expect(page.locator("#remaining")).to_have_text("25 without a label")
    page.goto(f"{server.url}/docs")
    for summary, answer in (
        ("Label stored rows", '"stored": 1'),
        ("List stored rows", '"remaining"'),
        ("Forget a row", '"deleted": 1'),
    ):
        card = page.locator("details", has_text=summary)
        card.locator("summary").click()
        expect(card.get_by_label("name").first).to_have_value(NAME)
        card.get_by_role("button", name="Send").click()
        expect(card.locator("pre")).to_contain_text(answer)
    assert (asker.labels(), len(asker.rows())) == ({}, 24)
