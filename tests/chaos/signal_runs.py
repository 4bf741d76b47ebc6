"""Bursts of signals by webhook and MQTT to `kestrel run` as a real process, in real time.

A run opens its positions, and then has four acts: a candle close, and in the seed's order a locked
journal, a SIGTERM and a SIGKILL. Each has a burst with closes in it. While an exit is due the model
answers no ruling, so an exit that waits for an entry is sure to be late.
"""

import json
import random
import signal
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from kestrel.domain.times import SECOND
from tests.chaos.signal_judge import (
    PROMPT,
    Duty,
    SignalEvidence,
    done_at,
    judge_signals,
    steps_in,
)
from tests.loopback.model import reply
from tests.loopback.sources import LoopbackSources, rss
from tests.loopback.venue import VENUES
from tests.support.bursts import BurstRig, Sent, next_close, post_all, twins
from tests.support.daemon import until
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.signals import list_strategies

SIGNAL_SEEDS = range(3)

_WAYS, _PREFIX = ("webhook", "mqtt"), "kestrel/chaos"
_HOLDER, _CROWD = "holder", "crowd"
"""The strategy whose positions are to be ended, and the one that sends the bursts."""
_CROWD_AGE = 20
_GAINER, _HACKED = "ZULUUSDT", "ZEPHYRUSDT"
"""Last in the alphabet, so that no luck in the order of symbols helps their exits."""
_HELD = [f"HELD{n}USDT" for n in range(10)]
_TAKEN_BACK = [f"BACK{n}USDT" for n in range(4)]
_WANTED = [f"COIN{n}USDT" for n in range(20)]
_HEADLINE_WITHIN = PROMPT + 7 * SECOND
"""The feed is read every 2 s, alarms are sought in it every 5 s, and the reader takes 1 s."""
_APPROVED = 90
"""The lowest score at which the model says PROCEED."""


class SignalVerdict(NamedTuple):
    found: dict
    bugs: list
    """What the daemon logged as a bug, and requests that it left unanswered while it ran."""
    struck: Counter
    longest_wait: int


class SlowModel:
    """A script whose rulings take `seconds`, and do not end while it is held."""

    def __init__(self):
        self.seconds, self.ruling = 0, set()
        self._free = threading.Event()
        self._free.set()

    def __call__(self, request):
        if request.is_reading:
            time.sleep(0.5)
            return {"event": "hack", "subject": _HACKED.removesuffix("USDT")}
        if not request.is_ruling:
            return reply(request)
        self.ruling.add(request.number)
        time.sleep(self.seconds)
        self._free.wait()
        self.ruling.discard(request.number)
        return reply(request, "PROCEED" if request.score >= _APPROVED else "VETO")

    @contextmanager
    def held(self):
        self._free.clear()
        try:
            yield
        finally:
            self._free.set()


def run_signals(seed):
    """Plays one seed, and returns its verdict."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, model = Path(name), SlowModel()
        broker = stack.enter_context(Mosquitto(folder / "broker"))
        web = stack.enter_context(LoopbackSources())
        settings = {f"mqtt__{key}": value for key, value in broker.settings().items()} | {
            "mqtt__prefix": _PREFIX,
            "context__news": json.dumps({"wire": web.serve("/rss", rss())}),
            "context__poll_seconds": 2,
            "advisor__samples": 2,
            "venue_id": VENUES[seed % len(VENUES)],
        }
        (folder / "home").mkdir()
        rig = stack.enter_context(BurstRig(folder / "home", _market(), 20, model=model, **settings))
        _write_rules(rig)
        sender = stack.enter_context(Subscriber(broker, "sender"))
        return _Run(random.Random(seed), rig, model, sender, web).play()


def _market():
    """Coins with the same candles, but for one that falls by 15% in the candle that closes next."""
    gainer, *others = twins([_GAINER, _HACKED, *_HELD, *_TAKEN_BACK, *_WANTED])
    candles = gainer.candles
    row, low, close = candles.closed_by(next_close()) - 1, candles.low.copy(), candles.close.copy()
    low[row] = close[row] = round(0.85 * close[row - 1], 4)
    return [replace(gainer, candles=replace(candles, low=low, close=close)), *others]


def _write_rules(rig):
    """Every entry is ruled on: no limit fills up, and no refusal cools a symbol down."""
    plan = {"stop_pct": 10, "target": "none", "max_per_hour": 10_000}
    crowd = plan | {"max_age_seconds": _CROWD_AGE}
    list_strategies(rig.home.rules, **{_HOLDER: plan, _CROWD: crowd})
    room = {"max_positions": 100, "max_positions_per_side": 100, "max_total_risk_pct": 50}
    rig.set_rules("limits", risk_per_trade_pct=0.1, refusal_cooldown_minutes=0, **room)
    rig.set_rules("threshold", base=60, floor=60)
    exits = {"break_even": {"after_r": 1}, "partials": [{"at_r": 1, "share": 0.5}]}
    rig.set_rules("exits", on_alarm="close", **exits)


class _Run:
    def __init__(self, dice, rig, model, sender, web):
        self._dice, self._rig, self._model, self._sender, self._web = dice, rig, model, sender, web
        self._venue, self._evidence, self._ids = rig.venue, SignalEvidence(), count()
        self._held, self._taken_back = iter(_HELD), iter(_TAKEN_BACK)
        self._struck, self._bugs = Counter(), []

    def play(self):
        dice, rig, evidence = self._dice, self._rig, self._evidence
        self._open_positions()
        self._model.seconds = dice.randint(4, 12)
        troubles = dice.sample([self._lock_journal, self._terminate, self._kill], 3)
        alarms = dice.sample([self._add_note, self._add_note, self._publish_headline, None], 4)
        rig.approach_close(seconds=12)
        for trouble, alarm in zip([self._pass_close, *troubles], alarms, strict=True):
            self._act(trouble, alarm)
        self._model.seconds = 0
        self._wait_for_ends()
        evidence.ends, evidence.steps = rig.ends(), steps_in(self._venue)
        self._bugs += [line for line in rig.log().splitlines() if "A bug " in line]
        self._struck.update(f"signals by {s.via}" for s in evidence.sent if s.acknowledged)
        self._struck["exits and alarms that fell due"] = len(evidence.duties)
        waits = [(done_at(duty, evidence.steps) or 0) - duty.due for duty in evidence.duties]
        return SignalVerdict(judge_signals(evidence), self._bugs, self._struck, max(waits))

    def _open_positions(self):
        self._rig.start(process=True)
        self._rig.until_logged("MQTT: on ")
        symbols = _GAINER, _HACKED, *_HELD
        self._send([self._signal(_HOLDER, symbol, "short", "webhook") for symbol in symbols])
        for symbol in symbols:
            self._rig.until_protected(symbol)

    def _act(self, trouble, alarm):
        """Make exits fall due while entries are ruled on. One entry is closed before its ruling."""
        dice, way, symbol = self._dice, self._dice.choice(_WAYS), next(self._taken_back)
        actions = dice.sample(["close", dice.choice(["close", "long"])], 2)
        ending = zip(actions, _WAYS, strict=True)
        closes = [self._signal(_HOLDER, next(self._held), action, via) for action, via in ending]
        burst = [*self._entries(dice.randint(60, 160)), self._signal(_HOLDER, symbol, "close", way)]
        dice.shuffle(burst := burst + closes)
        with self._model.held():
            self._send([self._signal(_HOLDER, symbol, "short", way)])
            self._occupy_model()
            due = trouble(burst, closes)
            for sent in closes:
                cause = f"a {sent.action} by {sent.via}"
                self._evidence.duties.append(Duty(cause, sent.symbol, "flat", max(due, sent.time)))
            if alarm:
                self._occupy_model()
                self._evidence.duties.append(alarm())
            self._wait_for_duties()
        time.sleep(dice.uniform(0, 3))

    # Each trouble sends the burst, and returns the time from which its closes can be carried out.

    def _pass_close(self, burst, closes):
        close = self._rig.close
        assert self._venue.now() < close, "the model was asked too late for the close"
        time.sleep((close - self._venue.now()) / SECOND)
        self._send(burst, to_running=True)
        for what in ("tightened", "reduced"):
            self._evidence.duties.append(Duty("an exit rule", _GAINER, what, close))
        self._struck["bursts at a candle close"] += 1
        return close

    def _lock_journal(self, burst, closes):
        with (
            ThreadPoolExecutor() as pool,
            closing(sqlite3.connect(self._rig.home.journal, timeout=30)) as other,
        ):
            other.execute("BEGIN IMMEDIATE")
            sending = pool.submit(self._send, burst, to_running=True)
            time.sleep(self._dice.choice([1, 3, 7]))
            other.rollback()
            freed = self._venue.now()
            sending.result()
        self._struck["bursts at a locked journal"] += 1
        return freed

    def _terminate(self, burst, closes):
        return self._restart(signal.SIGTERM, burst, closes)

    def _kill(self, burst, closes):
        return self._restart(signal.SIGKILL, burst, closes)

    def _restart(self, number, burst, closes):
        """Stop it in mid-burst. The broker keeps what follows, and a cut close is sent again."""
        rig, dice = self._rig, self._dice
        while_down = [sent for sent in closes if sent.via == "mqtt" and dice.random() < 0.5]
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(self._send, [sent for sent in burst if sent not in while_down])
            time.sleep(dice.uniform(0.02, 0.5))
            code = rig.stop(number)
            sending.result()
        assert code == (0 if number == signal.SIGTERM else -number), rig.stderr()
        self._model.ruling.clear()
        self._send([*self._entries(30, ways=["mqtt"]), *while_down])
        rig.start(process=True, wait=False)
        rig.until(rig._listens, "the webhook to listen")
        back = self._venue.now()
        again = [sent for sent in burst if sent.strategy == _HOLDER and not sent.acknowledged]
        self._send([replace(sent) for sent in again], to_running=True)
        self._struck[f"bursts cut by {number.name}"] += 1
        return back

    def _add_note(self):
        symbol = next(self._held)
        added = self._rig.kestrel("note", "add", "Drained.", "--symbol", symbol, "--kind", "hack")
        assert added.returncode == 0, added.stderr
        return Duty("a note", symbol, "flat", self._venue.now())

    def _publish_headline(self):
        now, coin = self._venue.now(), _HACKED.removesuffix("USDT")
        self._web.serve("/rss", rss((f"{coin} hacked for $40M", now)))
        return Duty("a headline", _HACKED, "flat", now, _HEADLINE_WITHIN)

    def _occupy_model(self):
        """The first entries are in the universe, so their rulings need wait for no candles."""
        self._send(self._entries(4, ways=["webhook"], symbols=_WANTED[:4]))
        self._rig.until(lambda: self._model.ruling, "a ruling to be under way")
        self._send(self._entries(8))

    def _entries(self, number, ways=_WAYS, symbols=_WANTED):
        """About one in five is approved."""
        choose = self._dice.choice
        return [
            self._signal(_CROWD, choose(symbols), "short", choose(ways), choose(range(70, 95)))
            for _ in range(number)
        ]

    def _signal(self, strategy, symbol, action, via, score=None):
        return Sent(f"signal-{next(self._ids)}", strategy, symbol, action, via, score)

    def _send(self, signals, to_running=False):
        self._evidence.sent += signals
        posts, published = [sent for sent in signals if sent.via == "webhook"], []
        for sent in signals:
            if sent.via == "mqtt":
                sent.time, text = self._venue.now(), json.dumps(sent.message())
                published.append((sent, self._sender.client.publish(f"{_PREFIX}/signals", text, 1)))
        post_all(self._rig, posts)
        for sent, delivery in published:
            delivery.wait_for_publish(30)
            sent.acknowledged = delivery.is_published()
        if to_running and (cut := sum(sent.answer is None for sent in posts)):
            self._bugs.append(f"the webhook gave no answer to {cut} of {len(posts)} POSTs")

    def _wait_for_duties(self):
        def over():
            now, steps = self._venue.now(), steps_in(self._venue)
            return all(done_at(d, steps) or now > d.due + d.within for d in self._evidence.duties)

        self._rig.until(lambda: time.sleep(0.2) or over(), "the exits")

    def _wait_for_ends(self):
        """If some never end, the verdict says which."""

        def ended():
            ends = self._rig.ends()
            owed = (ends.get(sent.id) for sent in self._evidence.sent if sent.acknowledged)
            return all(end and end["status"] != "waiting" for end in owed)

        with suppress(AssertionError):
            until(lambda: time.sleep(2) or ended(), seconds=2 * _CROWD_AGE)
