"""Opens pages in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@contextmanager
def opened(path, width=1200, **options):
    """Open an HTML file, and check afterwards that it raised no error and loaded no other file."""
    api = pytest.importorskip("playwright.sync_api")
    # No name resolves, so the browser's own background requests go nowhere.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with (
        api.sync_playwright() as driver,
        driver.chromium.launch(executable_path=CHROMIUM, args=flags) as browser,
    ):
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **options)
        faults, requests = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        url = path.absolute().as_uri()
        page.goto(url)
        yield page
        assert faults == []
        assert [other for other in requests if not other.startswith("data:")] == [url]


def fits_its_window(page):
    """Return whether the page needs no horizontal scrolling."""
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
