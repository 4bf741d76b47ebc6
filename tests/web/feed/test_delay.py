import re
import shutil
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.config.rule_files import load_rule_book
from kestrel.domain.engine_state import EngineState
from kestrel.domain.times import HOUR
from kestrel.domain.trade import OrderPlan, Trade, TradeState
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.publiclog.delay import effective_delay
from kestrel.publiclog.settings import FeedSettings
from kestrel.publiclog.verify import verify_log
from kestrel.system.clock import wall_time
from kestrel.web.feed.app import open_index
from tests.support.alerts import KeptAlerts
from tests.support.builders import T0
from tests.support.command import kestrel
from tests.support.records import Log, a_decision, events, resealed, varied

ROUTES = (
    "/", "?symbol=SECRETUSDT", "?before=99", "d/4.html", "d/5.html", "decisions.json",
    "decisions.json?rule=relaxed", "decisions.json?after=4", "decisions.jsonl",
    "decisions.jsonl?after=4", "feed.atom",
)  # fmt: skip


def shown(index):
    index.refresh()
    return len(index)


def set_holding(log, hours):
    limits = log.home.rules / "limits.yaml"
    limits.write_text(re.sub(r"holding_hours: \S+", f"holding_hours: {hours}", limits.read_text()))


def decide_live(log, hours, time=T0):
    """As a daemon does that is started with this holding time."""
    set_holding(log, hours)
    book = load_rule_book(log.home.rules)
    with closing(Database(log.home.journal)) as database:
        journal = Journal(database, log.path, "live", log.sign, KeptAlerts())
        journal.use_book(book)
        journal.record(replace(a_decision(time=time), rules_hash=book.hash), EngineState())


@pytest.mark.parametrize(
    ("delay", "mode", "hours"),
    [(None, "live", 48), (None, "unheard of", 48), (None, "paper", 0), (None, "testnet", 0),
     (0, "live", 0), ("2h", "paper", 2), ("3d", "live", 72)],
)  # fmt: skip
def test_the_delay_is_the_setting_or_else_the_holding_time_where_live(delay, mode, hours):
    assert effective_delay(FeedSettings(delay=delay), mode, 48) == hours * HOUR


@pytest.mark.parametrize("setting", ["delay: 48", "delay: -1h", "delay: no", "url: example.org"])
def test_an_unclear_setting_is_refused(tmp_path, setting):
    log = Log(tmp_path)
    log.configure(f"feed:\n  {setting}\n")

    done = kestrel("log", "export", tmp_path / "site", "--home", tmp_path)

    assert (done.returncode, "kestrel.yaml:2" in done.stderr) == (2, True)


@pytest.mark.parametrize(("delay", "hidden"), [(None, True), ("3d", True), ("90m", False)])
async def test_a_position_held_for_months_is_not_shown_until_it_is_closed(tmp_path, delay, hidden):
    log = Log(tmp_path).with_rules()
    log.configure(f"feed:\n  delay: {delay or 'null'}\n")
    decide_live(log, 48, T0 - HOUR)
    book = load_rule_book(log.home.rules)
    escalated = replace(a_decision(time=T0), rules_hash=book.hash)
    approved = replace(a_decision(time=T0 + HOUR), rules_hash=book.hash, approves=2)
    setup, log.now = approved.setup, T0 + 90 * 24 * HOUR
    plan = OrderPlan(setup.symbol, setup.side, Decimal(1), setup.entry, setup.stop, None, 1, None)
    trade = Trade(approved.id, setup.time, plan)
    index = open_index(log.home, print, now=lambda: log.now)

    with closing(Database(log.home.journal)) as database, closing(index):
        journal = Journal(database, log.path, "live", log.sign, KeptAlerts())
        assert shown(index) == 1
        revision = index.revision
        journal.record(escalated, EngineState())
        await journal.save_intent(approved, EngineState(), trade)
        journal.save_trade(trade := replace(trade, state=TradeState.OPEN, quantity=Decimal(1)))

        assert (shown(index), index.revision) == (1 if hidden else 3, revision)
        journal.save_trade(replace(trade, state=TradeState.CLOSED, closed=log.now))
        assert shown(index) == 3


def test_without_its_holding_file_no_live_record_is_shown_where_a_strategy_has_no_limit(tmp_path):
    log = Log(tmp_path, varied(4), "live").with_rules()
    (log.home.rules / "signals.yaml").write_text("strategies: {mine: {stop_pct: 9, target: none}}")

    with closing(open_index(log.home, print, now=lambda: T0 + 9000 * HOUR)) as index:
        assert shown(index) == 0


def test_no_route_changes_by_a_byte_until_a_live_record_is_due(tmp_path):
    """The feed's own settings say paper, as they do without the daemon's environment."""
    log = Log(tmp_path, varied(4), "live").with_rules()
    log.now = T0 + 49 * HOUR - 1
    with log.served() as client:

        def everything():
            replies = (client.get(route) for route in ROUTES)
            return [(r.status_code, r.content, {**r.headers, "date": ""}) for r in replies]

        before = everything()
        log.add(a_decision("Secret risk.", symbol="SECRETUSDT", streak=20, time=T0 + HOUR))
        assert everything() == before
        with client.stream("GET", "events?after=3") as reply:
            stream = events(reply)
            assert next(stream)[0] == 4
            log.now += 1
            assert next(stream)[0] == 5
        assert all(now != then for now, then in zip(everything(), before, strict=True))
        assert "shown 48 hours late" in client.get("/").text


def test_a_late_record_with_an_early_time_waits_so_that_the_chain_stays_whole(tmp_path):
    log = Log(tmp_path, [a_decision(time=T0 + hours * HOUR) for hours in (0, 5, 1, 6)])
    log.configure("feed: {delay: 1h}")
    with log.served() as client:
        for hours, count in ((0, 0), (2, 1), (6, 3), (7, 4)):
            log.now = T0 + hours * HOUR
            result = verify_log(str(client.base_url))
            assert (result.ok, result.records) == (True, count)
            assert client.get("/").status_code == 200


def test_with_no_delay_a_slow_clock_holds_nothing_back(tmp_path):
    log = Log(tmp_path, varied(2))

    assert shown(open_index(log.home, print, now=lambda: 0)) == 2


def test_live_records_are_held_back_where_the_holding_time_is_not_known(tmp_path):
    log = Log(tmp_path, varied(2), "live")
    index = open_index(log.home, log.warnings.append)

    assert (shown(index), shown(index)) == (0, 0)
    assert ["set feed.delay" in warning for warning in log.warnings] == [True]
    log.configure("feed: {delay: 1h}")
    assert shown(index) == 2


def test_a_running_feed_follows_edits_of_the_rules_and_outlives_a_bad_one(tmp_path):
    log = Log(tmp_path, varied(1), "live").with_rules()
    index = open_index(log.home, log.warnings.append, now=lambda: log.now)
    log.now = T0 + 95 * HOUR

    for hours in (96, "soon"):
        set_holding(log, hours)
        assert shown(index) == 0

    assert ["last good" in warning for warning in log.warnings] == [True]
    log.now += HOUR
    assert shown(index) == 1


def test_a_live_record_waits_for_the_holding_time_that_it_was_decided_under(tmp_path):
    log = Log(tmp_path, mode="live").with_rules()
    running = open_index(log.home, log.warnings.append, now=lambda: log.now)
    decide_live(log, hours=96)
    decide_live(log, hours=1, time=T0 + 96 * HOUR)
    restarted = open_index(log.home, log.warnings.append, now=lambda: log.now)

    for log.now, count in ((T0 + 96 * HOUR - 1, 0), (T0 + 96 * HOUR, 1), (T0 + 97 * HOUR, 2)):
        assert (shown(running), shown(restarted)) == (count, count)


def test_an_export_from_another_home_obeys_the_logs_own_holding_time(tmp_path):
    log, other = Log(tmp_path / "live", mode="live").with_rules(), Log(tmp_path).with_rules()
    decide_live(log, hours=96, time=wall_time() - 50 * HOUR)
    export = "log", "export", tmp_path / "site", "--log", log.path, "--home", other.home.root

    assert "Exported 0 records" in kestrel(*export).stdout
    log.path.with_suffix(".holding").write_text('{"cut short')
    refused = kestrel(*export)
    assert (refused.returncode, "decisions.holding is damaged" in refused.stderr) == (2, True)
    decide_live(log, hours=1, time=wall_time())
    assert "Exported 0 records" in kestrel(*export).stdout


def test_a_new_or_longer_delay_withdraws_records_from_every_route(tmp_path):
    secret = a_decision("Secret risk.", symbol="SECRETUSDT", streak=20, time=T0 + 5 * HOUR)
    log = Log(tmp_path, [*varied(4), secret])
    log.now = T0 + 6 * HOUR
    with log.served() as client:
        for delay, count in (("0", 5), ("2h", 4), ("1h", 5), ("7h", 0)):
            with client.stream("GET", "events") as reply:
                log.configure(f"feed: {{delay: {delay}}}")
                list(events(reply))  # It ends, which makes an open page load again.
            shown_now = "".join(client.get(route).text for route in ROUTES)
            assert ("Secret" in shown_now, log.head in shown_now) == (count == 5, count == 5)
            assert verify_log(str(client.base_url)).records == count


@pytest.mark.parametrize("mistake", ["feed: {delay: 48}", "feed: {dealy: 48h}", "fede: {delay: 2h}",
                                     "feed: {delay: 48h", "delay: 48h",
                                     "feed: {port: 0}\nmqtt:\n  delay: 48h"])  # fmt: skip
def test_nothing_is_published_while_the_delay_cannot_be_read(tmp_path, mistake):
    log = Log(tmp_path, varied(5))
    lines = log.lines
    with log.served() as client:
        log.configure(mistake)
        assert {client.get(route).status_code for route in (*ROUTES, "events")} == {503}
        log.write(lines[1:])
        assert "Paused" in client.get("/", headers={"Accept": "text/html"}).text
        assert ["kestrel.yaml" in warning for warning in log.warnings] == [True]

        log.write(lines)
        log.configure("feed: {delay: 0}")
        assert client.get("decisions.json").json()["total"] == 5


def test_an_export_from_outside_the_home_keeps_the_delay_or_says_that_it_cannot(tmp_path):
    log = Log(tmp_path / "home", varied(2, wall_time() - 60 * HOUR), "live").with_rules()
    log.configure("feed: {delay: 72h}")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.copy(log.path, elsewhere)

    export = "log", "export", tmp_path / "site", "--home", elsewhere, "--log"
    in_place, copied = (kestrel(*export, path) for path in (log.path, elsewhere / log.path.name))

    assert ["Exported 0 records" in done.stdout for done in (in_place, copied)] == [True, True]
    assert (in_place.stderr, "feed.delay is not known" in copied.stderr) == ("", True)


def test_the_delay_holds_for_what_is_served_past_a_break(tmp_path):
    log = Log(tmp_path, [*varied(3), a_decision("Secret.", time=T0 + 5 * HOUR)])
    log.configure("feed: {delay: 1h}")
    log.now, (*due, secret) = T0 + 2 * HOUR, log.lines
    with log.served() as client:
        for lines in (
            [due[0], due[2], secret],
            [*due[:2], secret],
            [*due, secret[:-20] + b"\n"],
            [due[0], secret, *due[1:]],
        ):
            log.write(lines)
            assert b"Secret" not in client.get("decisions.jsonl").content
            assert not verify_log(str(client.base_url)).ok


@pytest.mark.parametrize("signed", [True, False])
def test_a_record_rewritten_to_look_not_yet_due_does_not_pass_for_the_end(tmp_path, signed):
    log = Log(tmp_path, varied(27))
    log.configure("feed: {delay: 1h}")
    log.now, lines, record = T0 + 50 * HOUR, log.lines, log.records[17]
    changes = {"time": "2099-01-01T00:00:00Z", "reason": "Secret."}
    again = resealed([record], record["prev"], log.sign if signed else None, **changes)
    with log.served() as client:
        log.write([*lines[:17], *again, *lines[18:]])

        assert verify_log(str(client.base_url)).fault.seq == 18
        assert "The log is damaged" in client.get("/").text
        assert b"Secret" not in client.get("decisions.jsonl").content
