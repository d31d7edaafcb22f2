import shutil

import pytest

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    api, chromium = (
        pytest.importorskip("playwright.sync_api"),
        shutil.which("chromium") or shutil.which("chromium-browser"),
    )
    if not chromium:
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    """It is 960 pixels wide, has no cookies, and accepts a self-signed certificate."""
    context = browser.new_context(viewport={"width": 960, "height": 700}, ignore_https_errors=True)
    context.set_default_timeout(120_000)
    page = context.new_page()
    page.asked, page.complaints = [], []
    page.on("request", lambda request: page.asked.append(request.url))
    page.on("console", lambda message: page.complaints.append(message.text))
    yield page
    context.close()
