"""The console in Chromium, beside a real `kestrel run` on the loopback exchange."""

from decimal import Decimal

from playwright.sync_api import expect

from kestrel.reports.status import read_status
from tests.loopback.model import says
from tests.support.console import forked_console
from tests.support.daemon import Rig
from tests.support.escalation import escalate

HOSTILE = "<img src=x onerror=alert(1)></title><script>alert(2)</script> \u202e" + "W" * 120


def press(page, button, answer="Done"):
    page.get_by_role("button", name=button, exact=True).click()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#answer")).to_be_visible()
    said = page.locator("#answer").text_content()
    assert page.locator("h1").text_content() == answer, said
    page.get_by_role("link", name="Back to Now").click()
    return said


def test_an_operator_sees_and_steers_a_daemon(page, tmp_path):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with (
        Rig(tmp_path, mode="testnet", model=says("PROCEED", f"Some risk. {HOSTILE}")) as rig,
        forked_console(rig.home) as (console, address, token),
    ):
        venue, symbol = rig.venue, escalate(rig, forked=True)["symbol"]
        page.goto(address)
        page.get_by_label("Token").fill("wrong")
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("alert")).to_have_text("That is not the token.")
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#waiting")).to_contain_text("The bridge was hacked")

        page.get_by_role("button", name="Approve").click()
        page.get_by_role("link", name="Cancel").click()
        assert venue.position(symbol) == 0
        press(page, "Approve")
        held, (stop,) = venue.position(symbol), venue.stops(symbol)
        card = page.locator(f"#position-{symbol}")
        expect(card).to_contain_text(f"{abs(held).normalize():f}")
        expect(card).to_contain_text(f"{stop.trigger.normalize():f}")

        # The mark comes to the open page, and what is being typed stays.
        entry = Decimal(read_status(rig.home, 0).positions[0].entry)
        looser, tighter = (round(entry + (stop.trigger - entry) * n / 2, 2) for n in (3, 1))
        card.get_by_role("textbox").fill(str(looser))
        venue.set_price(symbol, mark := round(entry - (stop.trigger - entry) / 4, 2))
        expect(card).to_contain_text(f"Mark{mark.normalize():f}")
        expect(card.locator(".pnl.go")).to_be_visible()
        press(page, "Tighten", "Refused")
        assert [order.trigger for order in venue.stops(symbol)] == [stop.trigger]
        card.get_by_role("textbox").fill(str(tighter))
        press(page, "Tighten")
        assert [order.trigger for order in venue.stops(symbol)] == [tighter]

        press(page, "Close")
        assert (venue.position(symbol), venue.open_orders(symbol)) == (0, [])

        press(page, "Halt")
        expect(page.locator("h1")).to_have_text("Halted")
        entries, later = len(venue.requests("entry")), [s for s in rig.sound if s.symbol != symbol]
        rig.step_to(later[0].time)
        assert len(venue.requests("entry")) == entries
        assert "halted" in read_status(rig.home, 0).funnel.blocked
        press(page, "Resume")

        page.get_by_text("Add a note").click()
        page.get_by_label("What happened").fill(HOSTILE)
        press(page, "Add")

        press(page, "Halt")

        page.set_viewport_size({"width": 320, "height": 640})
        for path, shown in (
            ("/", "<img src=x"),
            ("/decisions?show=all", "halted"),
            ("/trades", symbol),
            ("/scorecard", "Advised"),
            ("/lessons", "No lessons"),
            ("/rules?sentence=<img src=x> adds risk", "90%"),
            ("/decisions/1", "has answered: approved (console)"),
            ("/decisions/2", f"stop-loss to {tighter.normalize():f} (the operator, by "),
        ):
            page.goto(address + path)
            expect(page.locator("main")).to_contain_text(shown)
            assert page.locator("main script, img[src=x]").count() == 0, path
            assert "\u202e" not in page.locator("main").text_content(), path
            assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0, path
        marks = page.locator(".candles circle")
        assert [m.get_attribute("class") for m in marks.all()] == ["entry", "stop", "exit"]
        expect(page.locator("mark")).to_have_text("risk")
        page.goto(f"{address}/decisions?show=all")
        page.get_by_role("link", name="halted").first.click()
        expect(page.locator("main")).to_contain_text("the advisor was not asked")

        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url(f"{address}/")
        assert page.evaluate("localStorage.area") is None, "it would go on to the ended session"
        # The link is to the page that is open, so the browser loads nothing.
        page.goto(f"{address}/#token={token}", wait_until="commit")
        expect(page.locator("h1")).to_have_text("Halted")
        assert token not in page.url
        console.kill()
        expect(page.get_by_text("The console is not answering")).to_be_visible()
    assert all(url.startswith(address) for url in asked)
