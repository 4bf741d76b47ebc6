import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from kestrel.web.feed.wording import plain_text
from tests.support.command import kestrel
from tests.support.records import HOSTILE, Log, a_decision, varied

QUIET = (
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update",
)  # fmt: skip


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test on any error in the page, a breach of its security policy included."""
    with browser.new_context(reduced_motion="reduce") as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        yield page
    assert errors == []


def test_decisions_arrive_live_as_text_and_nothing_is_asked_of_another_host(page, tmp_path):
    log, asked = Log(tmp_path), []
    page.on("request", lambda request: asked.append(request.url))
    with log.served() as client:
        page.goto(str(client.base_url))
        expect(page.get_by_text("Still hovering")).to_be_visible()

        log.add(*varied(4), a_decision(HOSTILE))

        expect(page.locator(".decision")).to_have_count(5)
        expect(page.locator(".chart circle")).to_have_count(5)
        expect(page.locator("#d2 mark")).to_have_text(["risky", "风险"])
        expect(page.locator("#d2 blockquote")).to_have_attribute("lang", "zh")
        expect(page.locator("#d4 .f-line")).to_contain_text("Elastic threshold: 80 → 75")
        expect(page.get_by_text("Risk notice")).to_be_visible()
        assert page.locator("#d5 blockquote").text_content() == plain_text(HOSTILE)
        page.locator("#d5 .when").click()
        expect(page).to_have_title("Approved: BTCUSDT long · Kestrel decision log")
        assert page.locator("blockquote").text_content() == plain_text(HOSTILE)
        assert page.locator("main img, main script").count() == 0
    assert all(address.startswith(str(client.base_url)) for address in asked)


def test_on_a_phone_filters_combine_themes_switch_and_nothing_overflows(page, tmp_path):
    log = Log(tmp_path, [*varied(8), a_decision("W" * 600, streak=10, symbol="1000000MOGUSDT")])
    page.set_viewport_size({"width": 320, "height": 640})
    page.emulate_media(color_scheme="dark")

    def overflow():
        return page.evaluate("document.documentElement.scrollWidth - innerWidth")

    with log.served() as client:
        for address in ("d/9.html", ""):
            page.goto(str(client.base_url.join(address)))
            assert overflow() <= 0
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        page.locator("#theme").click()
        for menu, choice, left in (("Symbol", "ETHUSDT", 4), ("Rule", "Flinched (F-072)", 2)):
            page.locator("summary", has_text=menu).click()
            assert overflow() <= 0
            page.locator(".filters").get_by_role("link", name=choice).click()
            expect(page.locator(".decision")).to_have_count(left)
        expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_a_reader_further_down_is_told_of_news_and_not_moved(page, tmp_path):
    log = Log(tmp_path, varied(12))
    with log.served() as client:
        page.goto(str(client.base_url))
        page.locator("#d1").scroll_into_view_if_needed()
        log.add(a_decision())

        expect(page.locator("#news")).to_be_visible()
        assert page.locator("#d13").count() == 0
        page.locator("#news").click()
        expect(page.locator("#d13")).to_be_visible()


def test_the_export_can_be_browsed_from_a_folder(page, tmp_path):
    log = Log(tmp_path / "home", varied(4))
    kestrel("log", "export", tmp_path / "site", "--home", log.home.root)

    page.goto((tmp_path / "site/index.html").as_uri())
    page.locator("summary", has_text="Outcome").click()
    page.get_by_role("link", name="Vetoed", exact=True).click()

    expect(page.locator(".decision blockquote")).to_have_text(["Too late to join."])
    expect(page.locator(".decision")).to_have_css("display", "grid")
