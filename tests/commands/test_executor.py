"""The commands that the console and Telegram give, checked in the exchange's books."""

import asyncio
import json
import re
from decimal import Decimal

import pytest

from kestrel.commands.give import give_command
from kestrel.config.home import Home
from kestrel.domain.command import Command, CommandKind, CommandState
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.times import DAY, MINUTE
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.integrations.digest import digest_lines
from kestrel.journal.commands import latest_commands
from kestrel.journal.database import read_journal
from kestrel.reports.status import read_status
from kestrel.reports.trades import read_trades
from tests.support.daemon import Rig
from tests.support.escalation import escalate
from tests.support.signals import SignalRig, tradingview

DONE, REFUSED = CommandState.DONE, CommandState.REFUSED


def give(rig, kind, **fields):
    return asyncio.run(give_command(rig.home, Command(CommandKind(kind), "a test", **fields)))


@pytest.mark.parametrize("mode", ["paper", "testnet"])
def test_an_approval_trades_once_in_public_and_a_close_ends_it(tmp_path, mode):
    with Rig(tmp_path, mode=mode) as rig:
        waiting = escalate(rig)
        seq, symbol = waiting["seq"], waiting["symbol"]
        assert read_status(rig.home, 0).funnel.refused["escalated"] == 1

        async def twice():
            asked = Command(CommandKind.APPROVE, "a test", seq=seq)
            return await asyncio.gather(*(give_command(rig.home, asked) for _ in range(2)))

        first, second = asyncio.run(twice())
        assert (first.state, second.state) == (DONE, REFUSED), first.answer
        assert "already approved (a test)" in second.answer
        record = rig.records()[-1]
        assert (record["approves"], record["outcome"]) == (seq, "approved")
        assert rig.kestrel("log", "verify").returncode == 0
        assert read_status(rig.home, 0).waiting == []

        rig.until(lambda: read_status(rig.home, 0).positions[0].mark)
        status = read_status(rig.home, 0)
        (position,), funnel = status.positions, status.funnel
        assert (position.seq, funnel.traded) == (record["seq"], 1)
        assert "escalated" not in funnel.refused
        # It has paid a fee and the spread, and the price has not moved.
        assert -5 < Decimal(position.pnl) < 0
        assert -0.1 < float(position.r) < 0
        if mode != "paper":
            assert abs(rig.venue.position(symbol)) == Decimal(position.quantity)
            assert len(rig.venue.stops(symbol)) == 1

        assert give(rig, "close", symbol=symbol).state is DONE
        assert rig.venue.position(symbol) == 0
        (trade,) = read_trades(rig.home)
        assert (trade["seq"], trade["exit"]) == (record["seq"], "operator")
        assert give(rig, "close", symbol=symbol).state is REFUSED
        report = json.loads(rig.kestrel("report", "--json").stdout)
        assert (report["setups"], report["decisions"]) == (funnel.setups, 1)
        assert report["outcomes"] == {"escalated": 1}
        with read_journal(rig.home.journal) as journal:
            day = rig.venue.now() // DAY * DAY
            _, setups, *_ = digest_lines(journal, day, day + DAY)
        assert setups == "1 setup: 0 blocked, 1 asked, 0 refused, 1 traded."
        for reader in (("rules", "diff", rig.home.rules), ("explain", record["seq"])):
            assert rig.kestrel(*reader).returncode == 0, reader


def test_an_approval_meets_the_limits(tmp_path):
    with Rig(tmp_path, mode="testnet") as rig:
        seq = escalate(rig)["seq"]
        give(rig, "halt")
        answer = give(rig, "approve", seq=seq)
        assert (answer.state, "blocked by halted" in answer.answer) == (REFUSED, True)
        assert (rig.records()[-1]["approves"], rig.venue.requests("place")) == (seq, [])


def test_an_approval_is_refused_after_new_alarm_or_too_late(tmp_path):
    with Rig(tmp_path, mode="testnet", approval__minutes=5) as rig:
        waiting = escalate(rig)
        seq = waiting["seq"]
        assert "no decision 99" in give(rig, "approve", seq=99).answer
        rig.kestrel("note", "add", "A second hack", "--kind", "hack")
        rig.venue.advance_to(rig.venue.now() + MINUTE)
        rig.until(lambda: rig.daemon.loop.session.world.clock.now() >= rig.venue.now())
        assert "has come since" in give(rig, "approve", seq=seq).answer
        rig.venue.advance_to(rig.venue.now() + 5 * MINUTE)
        rig.until(lambda: not read_status(rig.home, 0).waiting)
        assert "too late" in give(rig, "approve", seq=seq).answer
        assert rig.venue.requests("place") == []


@pytest.mark.parametrize("closed_first", [False, True])
def test_a_strategys_close_ends_its_approved_setup_before_or_after(tmp_path, closed_first):
    with SignalRig(tmp_path) as rig:
        symbol, now = "ONEUSDT", rig.venue.now()
        rig.start().kestrel("note", "add", "It was hacked", "--kind", "hack")
        rig.post(tradingview(symbol, "sell", "flat", "short", now))
        assert rig.fates() == ["escalated"]
        if not closed_first:
            assert give(rig, "approve", seq=1).state is DONE
        rig.post(tradingview(symbol, "buy", "short", "flat", now))
        assert rig.fates()[-1] == ("no_position" if closed_first else "closed")
        if closed_first:
            assert "blocked by signal_closed" in give(rig, "approve", seq=1).answer
        assert rig.venue.position(symbol) == 0


def test_an_approval_is_blocked_once_the_price_has_run_away(tmp_path):
    with Rig(tmp_path, mode="testnet") as rig:
        limits = rig.home.rules / "limits.yaml"
        limits.write_text(re.sub(r"(max_entry_drift:) \S+", r"\1 0.005", limits.read_text()))
        seq = escalate(rig)["seq"]
        rig.step()
        assert "blocked by entry_drift" in give(rig, "approve", seq=seq).answer


def test_a_refusal_outlasts_a_restart(tmp_path):
    with Rig(tmp_path) as rig:
        seq = escalate(rig)["seq"]
        assert give(rig, "refuse", seq=seq).state is DONE
        rig.stop()
        rig.start()
        assert "already refused" in give(rig, "approve", seq=seq).answer


def test_flatten_halts_and_only_the_operators_own_halt_is_lifted_from_afar(tmp_path):
    with Rig(tmp_path, mode="testnet") as rig:
        rig.start().step_to(rig.sound[0].time)
        symbol, switch = rig.sound[0].symbol, HaltSwitch(rig.home.halt_file, own=True)
        assert "not escalated" in give(rig, "approve", seq=1).answer
        assert rig.venue.position(symbol)
        assert (give(rig, "flatten").state, rig.venue.position(symbol)) == (DONE, 0)
        assert switch.reason() == "halted by the operator (a test)"
        assert (give(rig, "resume").state, switch.reason()) == (DONE, None)
        give(rig, "halt", reason="lunch")
        switch.halt("no stop could be placed")
        assert give(rig, "resume").state is REFUSED
        assert switch.reason() == "lunch (a test); no stop could be placed"
        with read_journal(rig.home.journal) as journal:
            given = [(c.kind, c.source) for c in latest_commands(journal, 4)]
        assert given == [(kind, "a test") for kind in ("resume", "halt", "resume", "flatten")]


def test_with_the_daemon_down_an_answer_to_an_escalation_says_so(tmp_path):
    for kind in ("approve", "refuse"):
        with pytest.raises(KestrelError, match=r"not running\. Nothing was done"):
            asyncio.run(give_command(Home(tmp_path), Command(CommandKind(kind), "a test", seq=1)))


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("close", {}),
        ("approve", {"seq": 2**64}),
        ("reduce", {"symbol": "BTCUSDT"}),
        *(("tighten", {"symbol": "BTCUSDT", "value": Decimal(v)}) for v in ("0", "NaN", "1e999")),
    ],
)
def test_a_malformed_command_is_refused(kind, fields):
    with pytest.raises(InputError):
        Command(CommandKind(kind), "a test", **fields).check()
