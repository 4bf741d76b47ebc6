"""`kestrel run` as a real process, sent SIGKILL at the moment that a chosen request arrives.

One home lives through all of a venue's kills, so each restart is the next victim. The venue's clock
runs in real time, and is stepped from setup to setup only while the daemon holds nothing. A restart
is timed from the new process's first request: how long Python takes to load is left out.
"""

import os
import signal
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from kestrel.domain.times import MINUTE, SECOND
from kestrel.journal.database import Database
from kestrel.market.synthetic import synthetic_market
from tests.chaos.evidence import BOUND, Evidence, Excuse
from tests.chaos.judge import judge
from tests.loopback.model import says
from tests.support.daemon import Rig, until

LENIENT = {
    "threshold": {"base": 60, "floor": 60},
    "limits": {"max_daily_loss_pct": 90, "max_drawdown_pct": 90, "loss_cooldown_minutes": 0},
}


@dataclass(frozen=True)
class Aim:
    """The kill comes with the signed request that follows the entry, or the exit, by `later`."""

    path: str
    later: int
    fault: str = "watch"
    """What becomes of that request: watch carries it out, and drop and late are as in faults.py."""
    partly: bool = False
    """The entry fills in two parts, and OKX attaches no stop until the second."""


AIMS = (
    Aim("entry", 0),
    Aim("entry", 0, "drop"),
    Aim("entry", 0, "late"),
    Aim("entry", 1),
    Aim("entry", 1, "drop", partly=True),
    Aim("entry", 3),
    Aim("entry", 5, partly=True),
    Aim("entry", 7),
    Aim("exit", 0),
    Aim("exit", 1),
    Aim("exit", 4, "drop"),
)


@contextmanager
def real_rig(venue_id, entries):
    with (
        tempfile.TemporaryDirectory() as folder,
        Rig(
            Path(folder),
            histories=synthetic_market(days=20 + 4 * entries, coins=2),
            model=says("PROCEED", score_delta=10),
            venue_id=venue_id,
            mode="testnet",
            advisor__samples=1,
            exchange__poll_seconds=1,
        ) as rig,
    ):
        rig.unpaced = False
        _loosen_rules(rig.home.rules)
        yield rig


def kill_and_restart(venue_id, aims=AIMS, forked=False):
    """Returns the verdict, and the kills by where they struck."""
    with real_rig(venue_id, len(aims)) as rig:
        hunt = _Hunt(rig, forked)
        rig.start(process=True, forked=forked)
        for aim in aims:
            hunt.kill(aim)
            verdict = hunt.recover()
            if verdict.complaints:
                break
        return verdict, hunt.struck


def _on_path(request):
    return request.signed and request.action not in ("balance", "key", "settings")


def _loosen_rules(folder):
    for name, changes in LENIENT.items():
        file = folder / f"{name}.yaml"
        file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changes))


class RealRun:
    def __init__(self, rig):
        self._rig, self._venue, self._evidence = rig, rig.venue, Evidence(rig.venue)
        self._closes = iter(sorted({setup.time for setup in rig.setups}))

    def enter(self):
        """Step from setup to setup until one gets past the rules."""
        rig, venue, sent = self._rig, self._venue, len(self._venue.requests("entry"))

        def entered():
            return len(venue.requests("entry")) > sent

        for close in self._closes:
            if close > venue.now():
                venue.advance_to(close)
                rig.until(lambda close=close: entered() or rig.daemon_status().last_close == close)
                if entered():
                    return
        raise AssertionError(f"the market ran out of setups:\n{rig.log()[-2000:]}")

    def close_out(self):
        """Leave the daemon to settle, then end the position and judge."""
        self._wait(lambda: self._verdict().settled, 2 * MINUTE)
        if (verdict := self._verdict()).complaints:
            return verdict
        for symbol in self._venue.exchange.held():
            self._venue.close_by_hand(symbol)
        self._wait(lambda: self._verdict().settled, MINUTE)
        return self._verdict()

    def probe(self):
        """The very next close must have its cycle, and a later setup its entry."""
        rig, venue = self._rig, self._venue
        close = venue.now() - venue.now() % -rig.timeframe
        with venue.held_still():
            self._evidence.note_probe(close)
        venue.advance_to(close)
        with suppress(AssertionError):
            until(lambda: rig.daemon_status().last_close == close, seconds=30)
            if not venue.exchange.held():
                self.enter()
            self._wait(lambda: self._verdict().settled, MINUTE)
        return self._verdict()

    def _wait(self, condition, span):
        """If it never holds, the verdict says why."""
        with suppress(AssertionError):
            until(lambda: time.sleep(0.2) or condition(), seconds=span / SECOND)

    def _verdict(self):
        with closing(Database(self._rig.home.journal)) as database, self._venue.held_still():
            verdict = judge(self._evidence, self._rig.home, database)
        verdict.bugs = [line for line in self._rig.log().splitlines() if "A bug " in line]
        return verdict


class _Hunt(RealRun):
    def __init__(self, rig, forked):
        super().__init__(rig)
        self._forked, self._died, self.struck = forked, None, Counter()

    def kill(self, aim):
        rig, venue, self._died = self._rig, self._venue, None
        if aim.partly:
            venue.inject("partial", "entry", share=0.5, seconds=2)
        if aim.path == "entry":
            self._lay_trap(aim, "entry")
        self.enter()
        if aim.path == "exit":
            rig.until(venue.stops, "a stop")
            self._lay_trap(aim, "fills")
            for stop in venue.stops():
                venue.set_price(stop.symbol, stop.trigger)
        until(lambda: self._died, f"the request of {aim}")
        assert rig.stop(signal.SIGKILL) == -signal.SIGKILL, rig.stderr()
        self._evidence.note_log(rig.home)
        venue.heal()

    def _lay_trap(self, aim, first):
        venue, pid, seen = self._venue, self._rig.process.pid, len(self._venue.requests(_on_path))

        def due(request):
            actions = [earlier.action for earlier in venue.requests(_on_path)[seen:]]
            since = actions[actions.index(first) :] if first in actions else []
            return _on_path(request) and len(since) == aim.later + 1

        def kill():
            os.kill(pid, signal.SIGKILL)
            self.struck[f"kill -9 at {venue.requests()[-1].action}"] += 1
            self._died = venue.now()

        venue.inject(aim.fault, due, before=kill)

    def recover(self):
        """Start it again, leave it to mend what it finds, then end the position and judge."""
        rig, venue = self._rig, self._venue
        time.sleep(0.5)  # What the dead process had already sent is still being read.
        heard = len(venue.requests())
        rig.start(process=True, forked=self._forked, wait=False)
        back = rig.until(lambda: venue.requests()[heard:], "the first request")[0].time
        self._evidence.excuses.append(Excuse(self._died, back, "the daemon is dead"))
        self._wait(lambda: not self._verdict().exposed, 2 * BOUND)
        rig.wait_for_cycle(venue.now() // rig.timeframe * rig.timeframe)
        if not venue.exchange.held() and not self._verdict().exposed:
            # An entry that never arrived is given up only when it can no longer be on its way.
            venue.advance(2 * MINUTE)
        return self.close_out()
