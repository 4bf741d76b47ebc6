"""Each command on a position, through each face, with the daemon up, down and hung."""

import resource
import signal
from contextlib import ExitStack
from decimal import Decimal

import pytest

from kestrel.domain.market import to_step
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.reports.trades import read_trades
from kestrel.web.console.app import Console
from kestrel.web.console.guards import ensure_token
from tests.loopback.telegram import LoopbackTelegram, confirmed
from tests.support.console import console_process, give, served, signed_in
from tests.support.daemon import Rig


def message(kind, symbol, value):
    words = {"tighten": f"{symbol} {value}", "reduce": f"{symbol} {value}", "close": symbol}
    return f"/{'close' if kind == 'reduce' else kind} {words.get(kind, '')}"


class Faces:
    """Each gives a command, and says whether it was reported as done."""

    def __init__(self, rig, bot, stack):
        self.rig, self.bot, self._stack, self._client = rig, bot, stack, None

    def command_line(self, kind, symbol, value):
        words = {
            "tighten": ("stop", symbol, value),
            "reduce": ("close", symbol, "--share", value),
            "close": ("close", symbol),
            "flatten": ("halt", "--flatten"),
        }
        return self.rig.kestrel(*words.get(kind, (kind,))).returncode == 0

    def telegram(self, kind, symbol, value):
        return confirmed(self.rig, self.bot, message(kind, symbol, value)).startswith("Done")

    def console(self, kind, symbol, value):
        """One that has the exchange's key."""
        with self.rig.environment():
            if self._client is None:
                address = self._stack.enter_context(served(Console(self.rig.home)))
                self._client = self._stack.enter_context(
                    signed_in(address, ensure_token(self.rig.home))
                )
            return ">Done<" in give(self._client, kind, symbol=symbol, price=value, percent=50).text

    def keyless_console(self, kind, symbol, value):
        """`kestrel console` itself, which holds no key."""
        if self._client is None:
            process = console_process(self.rig.home, self.rig.env)
            _, address, token = self._stack.enter_context(process)
            self._client = self._stack.enter_context(signed_in(address, token))
        self.page = give(self._client, kind, symbol=symbol, price=value, percent=50).text
        return ">Done<" in self.page


def books(rig, symbol):
    stops = [(o.trigger, o.quantity) for o in rig.venue.stops(symbol)]
    return abs(rig.venue.position(symbol)), stops, bool(HaltSwitch(rig.home.halt_file).reason())


def open_position(rig):
    rig.start(forked=True).step_to(rig.sound[0].time)
    symbol = rig.sound[0].symbol
    rig.until(lambda: len(rig.venue.open_orders(symbol)) == 2)
    return symbol


def set_daemon(rig, daemon):
    if daemon == "down":
        rig.stop(signal.SIGKILL)
    elif daemon == "hung":
        rig.process.send_signal(signal.SIGSTOP)


def revive(rig, daemon):
    if daemon == "down":
        rig.start(forked=True)
    elif daemon == "hung":
        rig.process.send_signal(signal.SIGCONT)


def give_in_the_daemons_absence(faces, face, daemon, kind, symbol, value):
    """A face that needs the daemon claims nothing, and says what it takes to get the result."""
    rig, bot, before = faces.rig, faces.bot, books(faces.rig, symbol)
    set_daemon(rig, daemon)
    if face == "telegram":
        told = len(bot.sent)
        bot.write(message(kind, symbol, value), age=120)
        revive(rig, daemon)
        rig.until(lambda: any("is not carried out" in sent["text"] for sent in bot.sent[told:]))
        assert books(rig, symbol) == before
        assert faces.telegram(kind, symbol, value)
        return
    assert faces.keyless_console(kind, symbol, value) == (kind in ("halt", "resume"))
    assert books(rig, symbol) == (*before[:2], kind in ("halt", "flatten"))
    if kind in ("close", "flatten"):
        assert "will close it when it is back" in faces.page
        assert ">Refused<" not in faces.page
    revive(rig, daemon)
    if kind in ("tighten", "reduce"):
        assert "this process cannot act for it" in faces.page
        assert books(rig, symbol) == before
        assert faces.keyless_console(kind, symbol, value)


@pytest.mark.parametrize("ending", ["close", "flatten"])
@pytest.mark.parametrize("daemon", ["up", "down", "hung"])
@pytest.mark.parametrize("face", ["command_line", "console", "telegram", "keyless_console"])
def test_each_command_has_one_result_in_the_exchanges_books(
    tmp_path, monkeypatch, face, daemon, ending
):
    monkeypatch.setattr("kestrel.commands.give.HUNG_AFTER", 0.2 if daemon == "hung" else 60)
    with ExitStack() as stack:
        bot = stack.enter_context(LoopbackTelegram())
        rig = stack.enter_context(Rig(tmp_path, mode="testnet", **bot.settings))
        symbol = open_position(rig)
        size, [(stop, _)], _ = books(rig, symbol)
        terms = rig.venue.tapes[symbol].terms
        tighter = to_step((stop + rig.venue.tapes[symbol].mark) / 2, Decimal(terms.tick), up=True)
        rest = size - to_step(size / 2, Decimal(terms.lot), up=False)
        faces, alone = Faces(rig, bot, stack), face in ("command_line", "console")
        if alone:
            set_daemon(rig, daemon)

        for kind, value, result in [
            ("halt", "", (size, [(stop, size)], True)),
            ("resume", "", (size, [(stop, size)], False)),
            ("tighten", tighter, (size, [(tighter, size)], False)),
            ("reduce", "0.5", (rest, [(tighter, rest)], False)),
            (ending, "", (0, [], ending == "flatten")),
        ]:
            # The commands before the last are the same for both endings, so once will do.
            if daemon != "up" and not alone and (ending == "close" or kind == ending):
                give_in_the_daemons_absence(faces, face, daemon, kind, symbol, str(value))
            else:
                assert getattr(faces, face)(kind, symbol, str(value)), kind
                assert books(rig, symbol)[0] == result[0], kind
            rig.until(lambda result=result: books(rig, symbol) == result, kind)

        if alone:
            revive(rig, daemon)
        (trade,) = rig.until(lambda: [t for t in read_trades(rig.home) if t["closed"]])
        assert (trade["exit"], rig.venue.open_orders(symbol)) == ("operator", [])
        assert len([r for r in rig.venue.requests("close") if not r.refused]) == 2


@pytest.mark.parametrize("face", ["command_line", "telegram", "console"])
def test_flatten_closes_a_position_that_the_journal_lacks_and_names_one_by_hand(tmp_path, face):
    with ExitStack() as stack:
        bot = stack.enter_context(LoopbackTelegram())
        rig = stack.enter_context(Rig(tmp_path, mode="testnet", **bot.settings))
        symbol = open_position(rig)
        rig.stop()
        for lost in (*rig.home.state.glob("journal.db*"), *rig.home.logs.glob("decisions.*")):
            lost.unlink()
        theirs = next(name for name in rig.venue.tapes if name != symbol)
        rig.venue.trade(theirs, 1)
        bot.listening = False
        rig.start(forked=True)

        assert getattr(Faces(rig, bot, stack), face)("flatten", "", "")

        assert (books(rig, symbol)[0], rig.venue.position(theirs)) == (0, 1)
        assert f"{theirs}: left alone" in rig.log()


@pytest.mark.parametrize("face", ["command_line", "telegram", "console"])
def test_a_full_disk_stops_no_command(tmp_path, face):
    with ExitStack() as stack:
        bot = stack.enter_context(LoopbackTelegram())
        rig = stack.enter_context(Rig(tmp_path, mode="testnet", **bot.settings))
        symbol = open_position(rig)
        tighter = round((books(rig, symbol)[1][0][0] + rig.venue.tapes[symbol].mark) / 2, 2)
        ask = getattr(Faces(rig, bot, stack), face)
        resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))

        assert ask("tighten", symbol, str(tighter))
        assert ask("reduce", symbol, "0.5")
        assert ask("flatten", "", "")
        assert books(rig, symbol)[::2] == (0, True)


def test_a_close_that_keeps_failing_outlasts_a_restart(tmp_path):
    with Rig(tmp_path, mode="testnet") as rig:
        symbol = open_position(rig)
        rig.venue.inject("refuse", "close", code="margin", times=None)
        assert "still open" in rig.kestrel("close", symbol).stderr
        assert "closing" in rig.kestrel("status").stdout
        rig.stop(signal.SIGKILL)
        rig.venue.heal()

        rig.start(forked=True)

        rig.until(lambda: books(rig, symbol) == (0, [], False))
