"""What an operator meets in Chromium: no screen may mislead, and no slip may trade."""

import threading
from dataclasses import replace
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from kestrel.config.home import Home
from kestrel.domain.command import Command, CommandKind, CommandState
from kestrel.domain.engine_state import EngineState, Performance
from kestrel.domain.text import amount
from kestrel.domain.times import DAY, iso
from kestrel.domain.trade import Exit, OrderPlan, Tally, Trade, TradeState
from kestrel.journal.commands import stage_command
from kestrel.journal.tables import DecisionRow, StateRow, TradeRow
from kestrel.reports.status import read_status
from kestrel.web.console.app import Console
from kestrel.web.console.guards import ensure_token
from kestrel.wiring.journal import write_journal
from tests.support.builders import T0
from tests.support.console import served, visitor
from tests.support.daemon import Rig
from tests.support.escalation import escalate
from tests.support.records import a_decision

PHONE = {"width": 375, "height": 700}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def confirmed(page):
    """Confirms, and returns to Now with the answer."""
    button(page, "Confirm").click()
    said = page.locator("#answer").text_content()
    page.get_by_role("link", name="Back to Now").click()
    return said


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    button(page, "Sign in").click()


@pytest.fixture
def site(page, tmp_path):
    """A console with no daemon, and the page signed in."""
    site = SimpleNamespace(home=Home(tmp_path), token=ensure_token(Home(tmp_path)))
    with served(Console(site.home)) as site.address:
        page.goto(f"{site.address}/#token={site.token}")
        expect(page.locator("#health")).to_be_visible()
        yield site


def test_a_position_from_its_escalation_to_an_alarm(page, tmp_path):
    with Rig(tmp_path, mode="testnet") as rig, served(Console(rig.home)) as address:
        (rig.home.rules / "exits.yaml").write_text("on_alarm: close\n")
        venue, symbol = rig.venue, escalate(rig, forked=True)["symbol"]
        page.goto(f"{address}/#token={ensure_token(rig.home)}")

        button(page, "Halt").click()
        confirmed(page)
        button(page, "Approve").click()
        expect(page.locator("main")).to_contain_text("was not approved, and goes on waiting")
        page.get_by_role("link", name="Back to Now").click()
        button(page, "Resume").click()
        confirmed(page)
        button(page, "Approve").click()
        assert confirmed(page).startswith("Filled")
        button(page, "Drop").click()
        assert confirmed(page).startswith("Dropped note")
        expect(page.locator("#news-in-force")).not_to_contain_text("hacked")

        held = venue.position(symbol)
        page.get_by_role("combobox", name="Part of").select_option("25")
        button(page, "Close part").click()
        expect(page.locator("h1")).to_have_text(f"Close 25% of {symbol}?")
        confirmed(page)
        assert float(venue.position(symbol) / held) == pytest.approx(0.75, abs=0.01)

        entry = Decimal(read_status(rig.home, 0).positions[0].entry)
        venue.set_price(symbol, round(entry * Decimal("0.99"), 2))
        button(page, "Break-even").click()
        shown = Decimal(page.locator("h1").text_content().split()[-1].rstrip("?"))
        confirmed(page)
        assert [stop.trigger for stop in venue.stops(symbol)] == [shown]
        assert 0 < 1 - shown / entry < Decimal("0.003")

        page.get_by_text("Add a note").click()
        page.get_by_label("What happened").fill("It was hacked again")
        page.get_by_label("Coin").fill(symbol)
        button(page, "Add").click()
        closes = f"alarm on {symbol}. With on_alarm: close, the daemon closes it at market"
        expect(page.locator("main")).to_contain_text(closes)
        assert closes in confirmed(page)
        rig.until(lambda: venue.position(symbol) == 0)

        page.locator("#funnel").get_by_role("link", name="Traded").click()
        expect(page.locator(".ruled")).to_have_count(1)
        page.goto(f"{address}/decisions/1")
        page.get_by_role("link", name="See its trade").click()
        expect(page.locator(".events")).to_contain_text("filled")


def test_a_move_that_the_exchange_refuses_is_on_no_page_as_the_stop_loss(
    page, tmp_path, monkeypatch
):
    monkeypatch.setattr("kestrel.commands.executor.CONFIRMED_WITHIN", 1)
    with Rig(tmp_path, mode="testnet") as rig, served(Console(rig.home)) as address:
        rig.start().step_to(rig.sound[0].time)
        (held,) = read_status(rig.home, 0).positions
        tighter = amount(round((Decimal(held.stop) + Decimal(held.entry)) / 2, 2))
        rig.venue.inject("refuse", "stop", code="margin", times=None)
        page.goto(f"{address}/#token={ensure_token(rig.home)}")

        page.get_by_label("New stop-loss").fill(tighter)
        button(page, "Tighten").click()
        assert "has moved" not in confirmed(page)

        (real,) = (amount(stop.trigger) for stop in rig.venue.stops(held.symbol))
        figure = page.locator(".terms dt:text-is('Stop-loss') + dd")
        expect(figure).to_have_text(f"{real} (not yet moved to {tighter})")
        page.locator("#positions").get_by_role("link", name=held.symbol).click()
        expect(figure).to_have_text(real)
        expect(page.locator(".events")).to_contain_text("not carried out")
        assert page.locator(".chart text.stop").text_content() == real
        expect(page.locator(".chart circle.stop")).to_have_count(0)


@pytest.mark.parametrize(
    ("state", "said"),
    [("unknown", "order status unknown"), ("closing", "closing"), ("settling", "settling")],
)
def test_only_an_entry_that_is_in_doubt_is_called_unknown(page, site, state, said):
    made = a_decision()
    plan = OrderPlan("BTCUSDT", made.setup.side, *map(Decimal, (1, 100, 95, 110)), 3, None)
    trade = Trade(made.id, T0, plan, TradeState(state), plan.quantity, plan.price)
    with write_journal(site.home) as database:
        database.stage(DecisionRow, made.id, id=made.id, time=T0, seq=1, body=made)
        database.stage(TradeRow, made.id, decision_id=made.id, state=state, body=trade)
        database.commit()
    page.reload()
    expect(page.locator("#positions h3")).to_contain_text(f"1 · {said}")


def test_the_second_tap_of_a_double_tap_confirms_nothing(page, site):
    page.set_viewport_size(PHONE)
    # The page is held at 0.4 s after it was drawn, however slow this machine is.
    page.add_init_script("""addEventListener("animationstart", () => {
        for (const each of document.getAnimations()) each.pause(), (each.currentTime = 400);
    })""")
    button(page, "Halt").click()
    page.wait_for_function("() => document.getAnimations()[0]?.playState === 'paused'")
    box, posted = button(page, "Confirm").bounding_box(), []
    page.on("request", lambda request: request.method == "POST" and posted.append(request))
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    page.evaluate("document.getAnimations()[0].finish()")
    assert (posted, site.home.halt_file.exists()) == ([], False)
    assert "Entries are halted" in confirmed(page)


def test_flatten_with_no_daemon_promises_nothing_and_names_the_way(page, site):
    button(page, "Flatten").click()
    expect(page.locator(".lede code")).to_have_text("kestrel halt --flatten")
    expect(page.locator("main")).not_to_contain_text("closes all")
    assert "`" not in confirmed(page)


def test_an_answer_outlives_its_session_and_signing_in_leads_back_to_it(page, site):
    button(page, "Halt").click()
    button(page, "Confirm").click()
    expect(page.locator("h1")).to_have_text("Done")
    answered = page.url
    for address, shown in ((answered, "Done"), (f"{site.address}/decisions?show=all", "Decisions")):
        button(page, "Sign out").click()
        page.wait_for_url(f"{site.address}/")
        page.goto(address)
        sign_in(page, site.token)
        expect(page.locator("h1")).to_have_text(shown)
    assert page.url.endswith("/decisions?show=all")


def test_a_command_that_was_cut_off_is_not_under_way(page, site):
    with write_journal(site.home) as database:
        cut_off = Command(CommandKind.CLOSE, "console", "BTCUSDT", state=CommandState.RUNNING)
        stage_command(database, replace(cut_off, number=1, given=T0))
        database.commit()
    expect(page.locator("#commands")).to_contain_text("It was cut off")


def test_a_refresh_keeps_the_keyboards_focus(page, site):
    page.get_by_role("button", name="Flatten").focus()
    site.home.halt_file.write_text("for lunch")
    expect(button(page, "Resume")).to_be_visible()
    expect(button(page, "Flatten")).to_be_focused()


def test_another_server_on_the_same_host_is_sent_no_session(page, site):
    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    heard, (cookie,) = [], page.context.cookies()
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        for path in ("/", "/s/", "/s/guess/trades"):
            page.evaluate("to => location = to", f"http://127.0.0.1:{server.server_port}{path}")
            page.wait_for_url(f"**:{server.server_port}{path}")
            page.goto(site.address)
            expect(page.locator("#health")).to_be_visible()
        server.shutdown()
    assert len(heard) >= 3
    assert not any(cookie["value"] in each or cookie["path"] in each for each in heard)
    with visitor(site.address) as stranger:
        assert cookie["path"] not in stranger.get("/").text


def test_a_day_at_its_loss_limit_is_not_green_and_leads_to_the_setting(page, tmp_path):
    with Rig(tmp_path) as rig, served(Console(rig.home)) as address:
        with write_journal(rig.home) as database:
            lost = Performance(rig.setups[0].time, Decimal(10_000), day_low=0.9)
            database.stage(StateRow, 1, id=1, memory=EngineState(performance=lost), tally=Tally())
            database.commit()
        rig.start(forked=True).step_to(rig.setups[0].time)
        rig.step_to(rig.setups[0].time + 3 * rig.timeframe)
        page.goto(f"{address}/#token={ensure_token(rig.home)}")

        expect(page.locator("h1")).to_have_text("No entries today")
        expect(page.locator("#faults code")).to_have_text("max_daily_loss_pct")
        expect(page.locator("#health")).to_contain_text("2 closes missed")
        cause = page.locator("#funnel").get_by_role("link", name="daily loss")
        count = int(cause.text_content().split()[-1])
        cause.click()
        expect(page.locator(".ruled")).to_have_count(count)
        page.locator(".ruled a").first.click()
        expect(page.locator(".lede")).to_contain_text("its max_daily_loss_pct of 2")


def test_trades_have_a_total_an_order_and_dates(page, site):
    with write_journal(site.home) as database:
        for day, gross in enumerate((11, -19, 101)):
            made = a_decision(time=T0 + day * DAY)
            key, time = made.id, made.setup.time
            plan = OrderPlan("BTCUSDT", made.setup.side, *map(Decimal, (1, 100, 95, 110)), 3, None)
            money = {"gross": Decimal(gross), "fees": Decimal(1), "quantity": plan.quantity}
            ended = {"opened": time, "closed": time, "exit": Exit.TARGET}
            trade = Trade(key, time, plan, TradeState.CLOSED, **money, **ended)
            database.stage(DecisionRow, key, id=key, time=time, seq=day + 1, body=made)
            database.stage(TradeRow, key, decision_id=key, state="closed", closed=time, body=trade)
        database.commit()
    page.get_by_role("link", name="Trades").click()
    nets = page.locator("td:nth-last-child(2)")
    expect(nets).to_have_text(["+100.00", "−20.00", "+10.00"])
    expect(page.locator("#total dd")).to_have_text(["+90.00", "3", "67%", "3.00"])

    page.get_by_role("link", name="Net PnL").click()
    expect(nets).to_have_text(["+100.00", "+10.00", "−20.00"])
    page.get_by_label("To").fill(iso(T0 + DAY)[:10])
    button(page, "Show").click()
    expect(nets).to_have_text(["+10.00", "−20.00"])
    expect(page.locator("#total dd").first).to_have_text("−10.00")
