import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from kestrel.domain.ruling import Action, Advice
from kestrel.domain.times import HOUR
from kestrel.system.clock import wall_time
from kestrel.web.feed.wording import plain_text
from tests.support.builders import T0, a_ruling
from tests.support.command import kestrel
from tests.support.records import HOSTILE, Log, a_decision, edited, hosted, varied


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
        in_lines = "\n".join(map(plain_text, re.split("\r?\n", HOSTILE)))
        assert page.locator("#d5 blockquote").inner_text() == in_lines
        page.locator("#d5 .when").click()
        expect(page).to_have_title("Approved: BTCUSDT long · Kestrel decision log")
        assert page.locator("blockquote").inner_text() == in_lines
        assert page.locator("main img, main script").count() == 0
    assert all(address.startswith(str(client.base_url)) for address in asked)


def test_on_a_phone_filters_combine_themes_switch_and_nothing_overflows(page, tmp_path):
    log = Log(tmp_path, [*varied(8), a_decision("W" * 600, streak=10, symbol="1000000MOGUSDT")])
    page.set_viewport_size({"width": 320, "height": 640})
    page.emulate_media(color_scheme="dark")

    def overflow():
        return page.evaluate("document.documentElement.scrollWidth - innerWidth")

    with log.served() as client:
        for address in ("d/9.html?lang=zh", "?lang=zh", "d/9.html?lang=en", ""):
            page.goto(str(client.base_url.join(address)))
            assert overflow() <= 0
        page.get_by_role("link", name="How it works").click()
        expect(page.get_by_role("heading", name="How it works")).to_be_in_viewport()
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
    expect(page.get_by_text("shows one filter at a time")).to_be_visible()
    page.locator("summary", has_text="Side").click()
    expect(page.locator("#by-side")).to_contain_text("A choice here replaces “Vetoed”.")


def test_updates_go_on_after_escape_and_leave_a_selection_and_an_open_menu_alone(page, tmp_path):
    log = Log(tmp_path, varied(2))
    page.set_viewport_size({"width": 1200, "height": 2000})
    with log.served() as client:
        page.goto(str(client.base_url))
        page.locator("#by-side summary").click()
        page.keyboard.press("Escape")
        expect(page.locator(".filters [open]")).to_have_count(0)
        log.add(a_decision())
        expect(page.locator("#d3")).to_be_visible()

        page.locator("#by-side summary").click()
        page.locator("#d1 blockquote").select_text()
        log.add(a_decision())
        expect(page.locator("#d4")).to_be_visible()
        assert page.evaluate("String(getSelection())").strip() == "Too late to join."
        expect(page.locator("#by-side")).to_have_attribute("open", "")


def test_only_a_decision_that_fits_the_filter_is_news(page, tmp_path):
    log = Log(tmp_path, varied(40))
    with log.served() as client:
        page.goto(f"{client.base_url}?outcome=vetoed")
        page.locator("#d1").scroll_into_view_if_needed()

        log.add(a_decision())
        expect(page.locator(".stream-title")).to_contain_text("10 of 41")
        expect(page.locator("#news")).to_be_hidden()
        log.add(a_decision(action=Action.VETO))
        expect(page.locator("#news")).to_be_visible()


def test_the_page_says_that_the_feed_is_down_and_catches_up_when_it_is_back(page, tmp_path):
    log, down = Log(tmp_path, varied(1)), page.get_by_text("The feed is not answering")
    with log.served() as client:
        page.goto(str(client.base_url))
        expect(down).to_be_hidden()
    expect(down).to_be_visible()

    log.add(a_decision())
    with log.served(port=client.base_url.port):
        expect(page.locator("#d2")).to_be_visible()
        expect(down).to_be_hidden()


def test_a_page_with_no_place_among_the_followers_says_so(page, tmp_path, monkeypatch):
    monkeypatch.setattr("kestrel.web.feed.app.MOST_FOLLOWERS", 0)
    with Log(tmp_path).served() as client:
        page.goto(str(client.base_url))
        expect(page.get_by_text("This page checks every 30 seconds")).to_be_visible()


def test_an_open_page_withdraws_what_a_new_delay_covers_and_all_for_a_mistyped_one(page, tmp_path):
    log = Log(tmp_path, varied(4, step=HOUR))
    log.now = T0 + 3 * HOUR
    with log.served() as client:
        page.goto(str(client.base_url))
        expect(page.locator(".decision")).to_have_count(4)

        log.configure("feed: {delay: 2h}")
        expect(page.locator("#mode")).to_contain_text("shown 2 hours late")
        assert page.locator(".decision").count() == page.locator(".chart circle").count() == 2
        log.configure("feed: {delay: 2 huors}")
        expect(page.locator("#paused")).to_be_visible()
        assert log.records[1]["hash"] not in page.content()
        log.configure("feed: {delay: 1h}")
        expect(page.locator(".decision")).to_have_count(3)


def test_the_list_flags_an_edited_record_and_dates_the_latest_day(page, tmp_path):
    log = Log(tmp_path, varied(3, start=wall_time() - 80 * HOUR))
    with log.served() as client:
        page.goto(str(client.base_url))
        expect(page.locator("#mix-title")).to_contain_text("3 days ago")
        expect(page.locator("#mix-title")).to_contain_text(log.records[2]["time"][:4])

        log.write([log.lines[0], edited(log.lines[1], reason="Hindsight."), log.lines[2]])

        expect(page.locator("#d2 .warning")).to_contain_text("This record was changed")
        expect(page.locator(".warning")).to_have_count(1)


@pytest.mark.parametrize("page", ["zh-CN"], indirect=True)
def test_a_chinese_browser_gets_chinese_until_its_reader_switches(page, tmp_path):
    log = Log(tmp_path / "home", varied(4))
    kestrel("log", "export", tmp_path / "site", "--home", log.home.root)
    with log.served() as client, hosted(tmp_path) as host:
        for site in (str(client.base_url), f"{host}site/"):
            page.goto(site)
            expect(page.locator(".translated")).to_contain_text("语言模型翻译")
            page.locator("#check").click()
            expect(page.locator("#verdict .go")).to_have_text(re.compile("验证通过。共 4 条"))
            page.locator("#d1 .when").click()
            expect(page.locator("h1")).to_have_text("否决 BTCUSDT 做多")

            page.get_by_role("link", name="English").click()
            expect(page.locator("h1")).to_have_text("Vetoed BTCUSDT long")
            page.goto(site)
            expect(page.locator("#mix-title")).to_contain_text("The latest day")
            assert urlsplit(page.url).path == urlsplit(site).path


def test_a_losing_streak_a_word_past_the_end_and_a_score_of_107_are_explained(page, tmp_path):
    decisions = [
        *(a_decision("Some risk.", losses=losses) for losses in (0, 3)),
        a_decision(f"Some risk. {'Fine. ' * 100}But cautious, as it is overheated."),
        a_decision(advice=Advice("m", a_ruling(score_delta=10)), score=97),
    ]
    said = {
        "en": ("size cut to 90%", "losing streak", "“overheated”, “cautious”", "= 107, needs 80"),
        "zh": ("仓位缩至 90%", "连续亏损", "“overheated”、“cautious”", "= 107，门槛 80"),
    }
    with Log(tmp_path, decisions).served() as client:
        for language, texts in said.items():
            page.goto(f"{client.base_url}?lang={language}")
            for seq, text in enumerate(texts, 1):
                expect(page.locator(f"#d{seq}").get_by_text(text)).to_be_visible()
            expect(page.locator("#d1")).not_to_contain_text(texts[1])
            expect(page.locator("body")).not_to_contain_text("out of 100")


def test_on_a_phone_a_long_strategy_name_fits_and_a_chinese_word_stays_whole(page, tmp_path):
    name = "W" * 60
    page.set_viewport_size({"width": 360, "height": 640})
    with Log(tmp_path, [a_decision(playbook=name, symbol="INDIAUSDT")]).served() as client:
        for address in ("", f"?playbook={name}", "d/1.html?lang=zh"):
            page.goto(f"{client.base_url}{address}")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), address
        for width in range(320, 420, 10):
            page.set_viewport_size({"width": width, "height": 640})
            lines = page.locator("h1").evaluate("""({ lastChild: text }) => {
                const side = new Range();
                side.setStart(text, text.length - 2);
                side.setEnd(text, text.length);
                return side.getClientRects().length;
            }""")
            assert lines == 1, width
