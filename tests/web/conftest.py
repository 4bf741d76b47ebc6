import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")
"""The first is the same engine with no window around it, which starts sooner."""
QUIET = (
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update",
)  # fmt: skip


@pytest.fixture(scope="module")
def browser():
    """One a module: Playwright holds an event loop, which must be gone before an async test."""
    if not (chromium := next(filter(None, map(shutil.which, PROGRAMS)), None)):
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, request):
    """Fails the test on any error in the page, a breach of its security policy included.

    An indirect parameter is the browser's language.
    """
    locale = getattr(request, "param", "en-GB")
    with browser.new_context(reduced_motion="reduce", locale=locale) as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        yield page
    assert errors == []
