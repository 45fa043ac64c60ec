"""One walk through every page in Firefox, which Playwright cannot drive as Debian ships it."""

import shutil

import pytest
from selenium import webdriver

from tests.service.store.asking import Asker
from tests.support.server import serving, wait_until
from tests.support.synthetic import arrays, blobs
from viewfuse.client import Client

FIREFOX, DRIVER = (
    shutil.which("firefox-esr") or shutil.which("firefox"),
    shutil.which("geckodriver"),
)


@pytest.mark.skipif(not (FIREFOX and DRIVER), reason="needs Firefox and geckodriver")
def test_each_page_works(mgp_artifact, tmp_path):
    options, views = webdriver.FirefoxOptions(), arrays(blobs(100, seed=5))
    options.add_argument("-headless")
    options.set_preference("datareporting.policy.dataSubmissionEnabled", False)
    with (
        serving(
            mgp_artifact, "--store", f"sqlite:///{tmp_path}/rows.db", "--capture-share", 1
        ) as server,
        Client(server.url) as client,
        Asker(server, "blobs") as asker,
        webdriver.Firefox(options, webdriver.FirefoxService(DRIVER)) as firefox,
    ):

        def find(selector):
            return wait_until(lambda: firefox.find_elements("css selector", selector))[0]

        def shows(selector, text):
            wait_until(lambda: text in find(selector).text)

        client.predict("blobs", views | {"sound": 0 * views["sound"]})
        firefox.get(server.url)
        shows("#about", "MGP")
        find("a[href*=drift]").click()
        shows("#columns", "stuck at 0")
        find("a[href*=review]").click()
        shows("#remaining", "100 without a label")
        row = find("#main[aria-busy=false] #row-id").text
        find("#search").send_keys("wre", webdriver.Keys.ENTER)
        find("#labelled summary").click()
        shows("#labelled-rows", "wren")
        assert asker.labels() == {row: "wren"}
        firefox.get(f"{server.url}/docs")
        shows("#main", "/v1/models/{name}/drift")
