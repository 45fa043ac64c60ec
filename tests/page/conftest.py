import shutil

import pytest

from tests.support.mixed_model import served_folder
from tests.support.server import serving

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, mgp_artifact, etp_artifact):
    return served_folder(tmp_path_factory, mgp_artifact, etp_artifact)


@pytest.fixture(scope="module")
def server(browser, folder):
    with serving(folder, "--reload-seconds", 0.2) as server:
        yield server


@pytest.fixture(scope="module")
def window(browser):
    return browser.new_context()


@pytest.fixture
def page(window):
    """A tab. A script error, a dialog, a refused asset or a call to another host fails the test."""
    page, faults = window.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield page
    page.close()
    assert faults == []
