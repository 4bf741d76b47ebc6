"""A bot that places its own orders asks a real daemon, and reports its trades."""

import json
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from kestrel.config.home import Home
from kestrel.config.rule_files import load_rule_book
from kestrel.config.settings import load_settings
from kestrel.domain.setup import Gate
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.journal.database import read_journal
from kestrel.journal.results import results_after
from kestrel.publiclog.delay import OPEN_SINCE, read_holding
from kestrel.publiclog.verify import verify_log
from kestrel.rules.strategies import Strategy
from kestrel.signals.gate import Overdue
from tests.loopback.model import says
from tests.support.builders import a_setup
from tests.support.command import kestrel
from tests.support.daemon import Rig
from tests.support.gate import BOT, GateRig, by_score
from tests.support.lessons import a_study
from tests.support.records import Log, a_decision
from tests.support.signals import SECRET

COINS = ("ONEUSDT", "TWOUSDT", "1000PEPEUSDT")
CLEAN, DOUBTFUL, VETOED = 90, 91, 92
SCRIPT = by_score({DOUBTFUL: says(reason="Oversold, with some risk."), VETOED: says("VETO")})


def terms(answer):
    return answer["status"], answer["enter"], answer["scale"], answer["stop_tighten_pct"]


def results(rig):
    with read_journal(rig.home.journal) as database:
        return {each.seq: each.result for each in results_after(database)}


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with GateRig(tmp_path_factory.mktemp("gate"), COINS, model=SCRIPT) as rig:
        yield rig.start()


@pytest.fixture
def rig(shared_rig):
    shared_rig.switch("enforce")
    return shared_rig


def test_an_id_keeps_its_answer_through_a_reload_and_a_kill_and_nothing_is_traded(tmp_path):
    with GateRig(tmp_path, model=SCRIPT, mode="testnet") as rig:
        rig.start(forked=True)
        scores = {"clean": CLEAN, "doubtful": DOUBTFUL, "vetoed": VETOED}

        def answers(prefix):
            return [rig.ask(f"{prefix} {name}", score=score) for name, score in scores.items()]

        observed = answers("observed")
        rig.switch("enforce")
        enforced = answers("enforced")
        assert answers("observed") == observed
        rig.stop(signal.SIGKILL)
        rig.start(forked=True).switch("observe")
        assert (answers("observed"), answers("enforced")) == (observed, enforced)

        assert set(map(terms, observed)) == {("decided", True, 1, 0)}
        assert [terms(answer)[1:] for answer in enforced] == [
            (True, 1, 0), (True, 0.6, 15), (False, 0, 0)
        ]  # fmt: skip
        assert [a["outcome"] for a in observed + enforced] == ["approved", "approved", "vetoed"] * 2
        assert [a["seq"] for a in observed + enforced] == [1, 2, 3, 4, 5, 6]
        assert enforced[1]["reason"] == "Oversold, with some risk."
        assert [(r["v"], r["mode"], r["gate"]) for r in rig.records()] == [
            *[(1, "gate", "observe")] * 3, *[(1, "gate", "enforce")] * 3
        ]  # fmt: skip
        assert verify_log(rig.home.public_log).records == 6
        assert not rig.venue.requests("entry")
        assert rig.status()["positions"] == []
        assert len(rig.post_to("gate").json()["awaited"]) == 5


def test_a_report_replaces_the_estimate_and_frees_the_public_log(tmp_path):
    with GateRig(tmp_path, model=SCRIPT) as rig:
        rig.list_bot(max_holding_hours=0.25)
        rig.start()
        opened = rig.venue.now()
        for name, score in (("vetoed", VETOED), ("doubtful", DOUBTFUL), ("unfilled", CLEAN)):
            rig.ask(name, score=score)
        assert opened - 1000 < read_holding(rig.home.public_log)[OPEN_SINCE] <= rig.venue.now()
        rig.step("45m")
        assert [result.reported for result in results(rig).values()] == [False] * 3
        assert rig.status()["gates"][0]["awaited"] == 3

        # The stop-loss is 10% away, and the doubtful one's would have been 8.5%.
        assert rig.report("vetoed", opened, 100, 95, 4.9).json() == {"status": "recorded"}
        assert rig.report("doubtful", opened, 100, 110, -10.1).json() == {"status": "recorded"}
        assert OPEN_SINCE in read_holding(rig.home.public_log)
        assert rig.post_to("result", id="unfilled", dropped=True).json() == {"status": "recorded"}
        assert OPEN_SINCE not in read_holding(rig.home.public_log)

        vetoed, doubtful, unfilled = (results(rig)[seq] for seq in (1, 2, 3))
        assert (vetoed.r, vetoed.cost_r) == pytest.approx((0.49, 0.01))
        assert (doubtful.r, doubtful.flinch_r) == pytest.approx((-1.01, -0.86))
        assert (vetoed.reported, doubtful.reported, unfilled.reported) == (True, True, False)
        for name in ("in an outage", "in an outage", "sent again"):
            assert rig.ask(name, time=opened)["reason"] == "stale"
        rig.ask("sent again")
        card = json.loads(rig.kestrel("report", "--json").stdout)
        assert card["gated"] == {"rulings": 4, "reported": 2, "estimated": 1, "unruled": 1}
        assert "got no ruling, which are left out: 1." in " ".join(card["headline"])
        assert "2 reported by the bot, and 1 estimated" in " ".join(card["headline"])
        assert "my_bot (observe)" in rig.kestrel("status").stdout
        assert "bot reported" in rig.kestrel("explain", 1).stdout


def test_the_feed_keeps_a_dry_homes_ruling_back_until_its_bot_has_closed_or_gone(tmp_path):
    with GateRig(tmp_path, model=SCRIPT) as rig:
        rig.start()
        opened = rig.venue.now()
        rig.ask("held", score=VETOED)
        assert (rig.shown(opened + HOUR), rig.shown(opened + 30 * DAY)) == (0, 0)
        rig.report("held", opened, 100, 100, -0.1)
        assert (rig.shown(opened + HOUR), rig.shown(opened + 30 * DAY)) == (0, 1)

        def is_public_after(days):
            journal = rig.daemon.loop.session.journal
            state = journal.engine_state()
            hour = replace(state.performance, time=opened + days * DAY)
            rig.call(lambda: journal.save_state(replace(state, performance=hour)))
            return rig.shown(opened + 99 * DAY) == 2

        rig.ask("forgotten")
        assert not is_public_after(29)
        listeners = rig.daemon.loop.session.journal.listeners
        (heard,) = (each.heard for each in listeners if isinstance(each, Overdue))
        rig.post_to("gate", prefix="another bot's")
        assert not heard
        rig.post_to("gate", prefix="forgot")
        heard[2] += 31 * DAY
        assert not is_public_after(31), "a bot that is there still holds it"
        assert is_public_after(33)
        assert rig.post_to("gate").json()["awaited"] == ["forgotten"]
        assert rig.report("forgotten", opened, 100, 100, -0.1).is_success


def test_shadows_are_asked_and_the_learner_studies_a_reported_trade(tmp_path):
    def script(request):
        return says()(request) if request.is_ruling else a_study(request)

    settings = {"lessons__enabled": True, "shadows__free__provider": "rubric"}
    with GateRig(tmp_path, model=script, webhook__host="127.0.0.2", **settings) as rig:
        rig.url = rig.url.replace("127.0.0.1", "127.0.0.2")
        Rig.start(rig).until_logged("POST to http://127.0.0.2:")
        assert not rig._listens()
        rig.ask("studied")
        rig.report("studied", rig.venue.now(), 100, 95, 4.9)
        (study, *_) = rig.until(lambda: [r for r in rig.model.requests if not r.is_ruling])
        assert "The setup was traded" in study.brief
        assert "Result: +0.49 stop distances" in study.brief

        def answered():
            return json.loads(rig.kestrel("report", "--json").stdout)["shadows"].get("free")

        assert rig.until(answered)["answered"] == 1


def test_a_slow_model_is_pending_and_a_halt_that_comes_meanwhile_stops_the_entry(tmp_path):
    release = threading.Event()
    with GateRig(tmp_path, model=lambda ask: release.wait(60) and says()(ask)) as rig:
        rig.start().switch("enforce")
        assert terms(rig.ask("slow", wait=0)) == ("pending", False, 0, 0)
        assert rig.report("slow", rig.venue.now(), 100, 100, 0).json() == {"status": "pending"}
        rig.until(lambda: rig.model.requests)
        rig.kestrel("halt")
        rig.switch("observe")
        assert terms(rig.ask("observed", symbol="TWO", wait=0))[1:] == (True, 1, 0)
        release.set()
        slow, observed = rig.ask("slow"), rig.ask("observed", symbol="TWO")

        assert (slow["enter"], slow["outcome"], slow["reason"]) == (False, "blocked", "halted")
        assert (observed["enter"], observed["reason"], observed["seq"]) == (True, "halted", None)
        assert rig.post_to("gate").json()["halted"] is True


def test_a_locked_journal_lets_nothing_in_and_counts_no_result_twice(rig):
    opened = rig.venue.now()
    rig.ask("before the lock")
    known = len(results(rig))
    with closing(sqlite3.connect(rig.home.journal, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        locked = rig.ask("locked")
        assert rig.ask("before the lock")["enter"]
        assert [rig.report("before the lock", opened, 1, 1, 0).status_code for _ in "12"] == [
            503
        ] * 2

    assert (terms(locked), locked["reason"]) == (("refused", False, 0, 0), "not_stored")
    assert rig.ask("locked")["enter"]
    assert rig.report("before the lock", opened, 1, 1, 0).json()["reason"] == "repeat"
    assert len(results(rig)) == known + 1


def test_a_ruling_that_met_a_locked_journal_is_answered_as_soon_as_that_is_free(tmp_path):
    release = threading.Event()
    with GateRig(tmp_path, model=lambda ask: release.wait(60) and says()(ask)) as rig:
        assert rig.start().ask("early", wait=0)["status"] == "pending"
        rig.until(lambda: rig.model.requests)
        with ThreadPoolExecutor() as pool, closing(sqlite3.connect(rig.home.journal)) as other:
            other.execute("BEGIN IMMEDIATE")
            release.set()
            rig.until_logged("by gate: open")
            again = pool.submit(rig.ask, "early", wait=30)
            assert rig.ask("early", wait=0.3)["status"] == "pending"
            other.rollback()
            assert again.result()["status"] == "decided"


def test_one_id_sent_many_times_at_once_is_ruled_once(rig):
    before = len(rig.records())
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: rig.ask("twins"), range(8)))
    assert [answer["seq"] for answer in answers] == [before + 1] * 8
    assert len(rig.records()) == before + 1


@pytest.mark.parametrize(
    ("pair", "symbol"),
    [("ONE/USDC:USDC", "ONEUSDT"), ("kPEPE", COINS[2]), ("KPEPE/USDC:USDC", COINS[2]),
     ("PEPE/USDT:USDT", COINS[2]), ("1000TWO/USDT", "TWOUSDT"), ("ONE/EUR", "ONEUSDT"),
     ("TWO/USDH:USDH", "TWOUSDT")],
)  # fmt: skip
def test_a_bots_pair_price_and_order_type_are_its_own(rig, pair, symbol):
    answer = rig.ask(pair, symbol=pair, price=0.002, stop=0.0021, order_type="limit", trailing=1)
    assert (answer["enter"], rig.records()[-1]["symbol"]) == (True, symbol)
    assert rig.report(pair, rig.venue.now(), 0.002, 0.00199, 0.5).is_success
    assert results(rig)[answer["seq"]].r == pytest.approx(0.1)


@pytest.mark.parametrize("gate", ["enforce", "observe"])
def test_a_refusal_names_its_cause_and_stops_only_an_enforced_entry(rig, gate):
    rig.switch(gate)
    rig.ask(f"{gate} taken")
    for number, (fields, reason, said) in enumerate([
        ({"symbol": "HYPE/USDC:USDC"}, "outside_universe", "HYPEUSDT is not listed"),
        ({"time": rig.venue.now() - HOUR}, "stale", "max_age_seconds"),
        ({"id": f"{gate} taken", "action": "long"}, "repeat", "named a short on ONEUSDT"),
        ({"id": None}, "malformed", "give an `id`"),
        ({"action": "close"}, "malformed", "exits need no ruling"),
        ({"price": 0}, "malformed", "above zero"),
        ({"price": "dear"}, "malformed", "plain number"),
        ({"wait": 5000}, "malformed", "60 is the most"),
        ({"price": 10, "stop": 9}, "bad_stop", "wrong side"),
    ]):  # fmt: skip
        answer = rig.ask(**{"id": f"{gate} {number}"} | fields)
        assert (answer["status"], answer["reason"]) == ("refused", reason)
        assert said in answer["detail"]
        assert answer["enter"] is (gate == "observe")


def test_the_guides_example_enters_and_reports(rig, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/guide/keep-your-bot.md").read_text()
    code = page.partition("```python\n")[2].partition("```")[0]
    assert len([line for line in code.splitlines() if line]) <= 10
    monkeypatch.setenv("KESTREL_WEBHOOK__SECRET", SECRET)
    code = code.replace("http://127.0.0.1:8740/", rig.url.removesuffix("signal"))
    now, known = rig.venue.now(), len(results(rig))
    made = {"opened": now, "closed": now, "entry_price": 100, "exit_price": 99, "return_pct": 0.9}
    for _ in "12":
        exec(
            code.replace("SOL", "ONE").replace("long", "short"),
            {"trade": lambda scale, closer: made},
        )
    assert len(results(rig)) == known + 2


def test_no_route_serves_the_other_kind_of_strategy(rig):
    plain, unlisted = (rig.ask("x", strategy=name) for name in ("other", "nobody"))
    assert (plain["enter"], plain["reason"]) == (False, "wrong_route")
    assert (unlisted["enter"], unlisted["reason"]) == (False, "unknown_strategy")
    assert rig.send("ONE", "short", BOT)["reason"] == "wrong_route"
    assert rig.post_to("ruling", secret="wrong").status_code == 401
    assert rig.status()["positions"] == []


def test_a_result_that_cannot_be_true_is_refused_with_its_cause(rig):
    now = rig.venue.now()
    rig.ask("real"), rig.ask("kept out", score=VETOED), rig.ask("unlisted", symbol="HYPE")
    for fields, reason, said in [
        ({"id": "never asked"}, "unknown_id", "no ruling was asked"),
        ({"id": "unlisted"}, "unknown_id", "not listed"),
        ({"id": "kept out"}, "impossible", "not to enter"),
        ({"strategy": "other"}, "unknown_id", "no ruling was asked"),
        ({"closed": now + HOUR}, "future", "time zone"),
        ({"closed": now - MINUTE}, "impossible", "before `opened`"),
        ({"opened": now - HOUR}, "impossible", "before the ruling"),
        ({"exit_price": 0}, "impossible", "above zero"),
        ({"return_pct": 14.7}, "impossible", "without leverage"),
        ({"return_pct": 0.049}, "impossible", "send a percentage"),
        ({"return_pct": -4.9}, "impossible", "give a short +5.00%"),
        ({"return_pct": float("nan")}, "malformed", "`return_pct` is missing"),
        ({"entry_price": -100}, "malformed", "plain number"),
        ({"opened": "yesterday"}, "malformed", "`opened` is 'yesterday'"),
    ]:
        true = {"id": "real", "opened": now, "entry_price": 100, "exit_price": 95}
        reply = rig.report(**true | {"return_pct": 4.9} | fields)
        assert (reply.is_client_error, reply.json()["reason"]) == (True, reason), fields
        assert said in reply.json()["detail"]
    assert rig.report("real", now, 100, 95, 4.9).is_success
    assert rig.report("real", now, 100, 95, 4.9).json()["reason"] == "repeat"


def test_the_bots_own_losing_streak_deepens_a_flinch(rig):
    for number in range(3):
        rig.ask(f"loss {number}")
        rig.report(f"loss {number}", rig.venue.now(), 100, 101, -1.1)
    assert terms(rig.ask("after losses", score=DOUBTFUL))[2:] == (0.5, 20)
    rig.report("after losses", rig.venue.now(), 100, 99, 0.9)
    assert terms(rig.ask("after a win", score=DOUBTFUL))[2:] == (0.6, 15)


def test_an_estimate_has_a_time_limit_though_the_plan_has_none():
    assert a_setup(max_holding_hours="none").close_by(48) is None
    gated = a_setup(max_holding_hours="none", gate=Gate.ENFORCE)
    assert gated.close_by(48) == gated.time + 48 * HOUR


def test_a_gated_strategy_cannot_be_mirrored():
    with pytest.raises(ValueError, match="remove `counter_signal`"):
        Strategy(gate="observe", stop_pct=10, target="none", counter_signal=True)


def test_the_preset_scans_nothing_listens_on_loopback_and_can_be_written_again(tmp_path):
    first, again = (kestrel("init", tmp_path, "--preset", "freqtrade") for _ in "12")
    book, webhook = load_rule_book(tmp_path / "rules"), load_settings(Home(tmp_path)).webhook

    assert (first.returncode, again.returncode, "wrote" in again.stdout) == (0, 0, False)
    assert (book.scanned().running, book.signals.strategies[BOT].gate) == ({}, Gate.OBSERVE)
    assert f'"http://{webhook.host}:{webhook.port}"' in (tmp_path / "kestrel_gate.py").read_text()
    assert webhook.host == "127.0.0.1"


def test_the_feed_says_that_no_order_was_kestrels_and_whether_it_was_obeyed(tmp_path):
    log = Log(tmp_path, [a_decision(gate=gate) for gate in Gate])
    log.configure("feed: {delay: 0}")
    with log.served() as client:
        observed, enforced = (client.get(f"d/{seq}").text for seq in (1, 2))
    assert "No order was Kestrel’s. The ruling was only recorded, and not obeyed." in observed
    assert "No order was Kestrel’s. The operator’s bot was set to obey" in enforced


def test_an_escalation_is_a_final_no(rig):
    rig.kestrel("note", "add", "The bridge was hacked.", "--symbol", "TWOUSDT")
    rig.venue.advance(1000)
    answer = rig.ask("alarmed", symbol="TWO")
    assert (answer["enter"], answer["outcome"]) == (False, "escalated")
    assert rig.status()["waiting"] == []
    refused = rig.kestrel("approve", answer["seq"])
    assert "has had its answer" in refused.stdout + refused.stderr
