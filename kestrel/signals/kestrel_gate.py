"""Has freqtrade ask Kestrel before each entry. It belongs in user_data/strategies.

Add two lines under your strategy, and run `freqtrade trade --strategy Gated`:

    from kestrel_gate import KestrelGate
    class Gated(KestrelGate, MyStrategy): ...

KESTREL_WEBHOOK__SECRET holds the secret. A backtest or hyperopt runs the strategy as it is.
"""

import inspect
import json
import logging
import os
import re
import sys
import time
import zlib
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from freqtrade.exchange import timeframe_to_next_date, timeframe_to_prev_date
from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy
from freqtrade.strategy.strategy_wrapper import strategy_safe_wrapper

log = logging.getLogger(__name__)
POLL_SECONDS, TIMEOUT_SECONDS = 1, 5
GRACE = timedelta(minutes=1)
"""The longest from a confirmed entry to its trade."""
PASSING = ("safe_mode", "over_rate", "stale")
"""Refusals after which the same question is asked again."""
RULES = ""
"""Kestrel's signals.yaml, which tells the gate until Kestrel does. `kestrel init` fills it in."""
SIZES = (
    *("amount", "amount_requested", "stake_amount", "max_stake_amount", "open_trade_value"),
    *("realized_profit", "close_profit_abs", "funding_fees", "funding_fee_running"),
    *("ft_amount", "filled", "remaining", "cost", "funding_fee", "ft_fee_base"),
)
"""The columns of a trade and of its orders that grow with the stake."""

Fields = dict[str, Any]


class KestrelGate:
    """Put it first among the bases. A subclass may set these two."""

    kestrel_url = "http://127.0.0.1:8740"
    kestrel_strategy = "my_bot"
    """Its name in rules/signals.yaml. Bots that share one are scored together."""

    def __init_subclass__(cls) -> None:
        if IStrategy in cls.__mro__[: cls.__mro__.index(KestrelGate)]:
            raise TypeError(f"KestrelGate must come first: class {cls.__name__}(KestrelGate, ...)")

    def ft_bot_start(self: Any, **call: Any) -> None:
        super().ft_bot_start(**call)  # type: ignore[misc]
        if self.config["runmode"] in ("live", "dry_run"):
            self._kestrel = Guard(self)

    def ft_bot_cleanup(self: Any) -> None:
        if guard := getattr(self, "_kestrel", None):
            guard.link.stopped = True
        super().ft_bot_cleanup()  # type: ignore[misc]

    def load_params_from_file(self: Any) -> Any:
        """Hyperopt's results are filed under the name of the strategy that is gated."""
        bases = type(self).__mro__
        gated = bases[bases.index(KestrelGate) + 1]
        if inspect.isabstract(gated):
            return super().load_params_from_file()  # type: ignore[misc]
        bare: Any = object.__new__(gated)
        bare.__file__ = getattr(sys.modules.get(gated.__module__), "__file__", self.__file__)
        return bare.load_params_from_file()


class Link:
    """Talks to Kestrel from a thread of its own, so that freqtrade's loop waits for nothing."""

    def __init__(self, url: str, strategy: str, gate: str, prefix: str) -> None:
        self.url, self.gate, self.stopped, self.wake = url.rstrip("/"), gate, False, Event()
        self.names = {"strategy": strategy, "secret": os.environ.get("KESTREL_WEBHOOK__SECRET")}
        self.prefix = prefix
        self.outbox: dict[tuple[str, str], Fields] = {}
        self.answers: dict[str, Fields] = {}
        self.awaited: list[str] = []
        self.trouble, self.tried = "", Event()
        self.open_until = 0.0
        """Until then, Kestrel is known to be up and not halted."""
        Thread(target=self.run, name="kestrel", daemon=True).start()

    def send(self, route: str, fields: Fields) -> None:
        self.outbox[route, fields["id"]] = fields
        self.wake.set()

    def run(self) -> None:
        while not self.stopped:
            self.wake.clear()
            try:
                self.exchange()
                self.trouble = ""
            except Exception as error:
                self.open_until, before, self.trouble = 0, self.trouble, repr(error)
                if self.trouble != before:
                    effect = "Trading goes on" if self.gate == "observe" else "Nothing is entered"
                    log.warning("No answer from Kestrel at %s. %s: %r", self.url, effect, error)
            self.tried.set()
            self.wake.wait(POLL_SECONDS)

    def exchange(self) -> None:
        state = self.post("gate", {"prefix": self.prefix})
        if state.get("gate") not in ("observe", "enforce"):
            raise ValueError(state.get("detail", "the reply names no gate"))
        self.gate, self.awaited = state["gate"], list(map(str, state["awaited"]))
        self.open_until = time.monotonic() + TIMEOUT_SECONDS if state["halted"] is False else 0
        for (route, key), fields in list(self.outbox.items()):
            if route == "result" and key not in self.awaited:
                del self.outbox[route, key]
                continue
            answer = self.post(route, fields)
            if answer["status"] == "pending" or answer.get("reason") == "not_stored":
                continue
            del self.outbox[route, key]
            level = logging.WARNING if answer["status"] == "refused" else logging.INFO
            log.log(level, "Kestrel's %s on %s: %s", route, key, answer)
            if route == "ruling" and answer.get("reason") not in PASSING:
                self.answers[key] = answer
            elif answer.get("reason") == "impossible":
                self.post(route, {"id": key, "dropped": True})

    def post(self, route: str, fields: Fields) -> Any:
        request = Request(f"{self.url}/{route}", json.dumps(self.names | fields).encode())
        try:
            reply = build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_SECONDS)
        except HTTPError as error:
            reply = error  # A refusal has its cause in the body.
        with reply:
            return json.loads(reply.read(1_000_000))


class Guard:
    """Wraps the strategy's callbacks. freqtrade enters in full after an exception in one, so an
    entry is confirmed only if `stake` ran to its end.
    """

    def __init__(self, strategy: Any) -> None:
        self.strategy, name = strategy, strategy.kestrel_strategy
        # Bots may share a name and user_data, but never a database, unless it is in memory.
        database = strategy.config["db_url"].removeprefix("sqlite:///")
        mark = zlib.crc32(bytes(Path(database).resolve()))
        if database in ("sqlite://", ":memory:"):
            files = [Path(file).resolve() for file in strategy.config.get("config_files", ())]
            bot = *files, *map(strategy.config.get, ("strategy", "bot_name"))
            mark = zlib.crc32(json.dumps(bot, default=str).encode())
        self.file = Path(strategy.config["user_data_dir"], f"kestrel-{name}-{mark:08x}.json")
        self.saved: Fields = {"entries": {}, "unasked": []}
        """For a restart: the last gate, what this bot's ids begin with, and the entries that await
        their trade or their ruling."""
        with suppress(OSError, ValueError, TypeError):
            self.saved |= json.loads(self.file.read_bytes())
        self.entries, self.sized = dict(self.saved["entries"]), dict[str, Fields]()
        # It trades without an answer only where all that it knows says so.
        known = {gate_in_rules(name), self.saved.get("gate")} - {None}
        gate = "observe" if known == {"observe"} else "enforce"
        prefix = self.saved.get("prefix") or os.urandom(4).hex()
        self.link = Link(strategy.kestrel_url, name, gate, prefix)
        for entry in self.saved["unasked"]:
            self.link.send("ruling", entry)
        # Before the loop starts: the gate may have been switched while the bot was down.
        self.link.tried.wait(TIMEOUT_SECONDS)
        for callback, wrapper in (
            ("custom_stake_amount", self.stake),
            ("confirm_trade_entry", self.confirm),
            ("adjust_trade_position", self.addition),
            ("bot_loop_start", self.loop),
            ("order_filled", self.filled),
            ("ft_stoploss_adjust", self.adjusted),
        ):
            setattr(strategy, callback, partial(wrapper, getattr(strategy, callback)))

    def stake(self, own: Any, **call: Any) -> Any:
        pair, side, price, now = (call[k] for k in ("pair", "side", "current_rate", "current_time"))
        self.sized.pop(pair, None)
        stake = strategy_safe_wrapper(own, default_retval=call["proposed_stake"])(**call)
        gate, candle = self.link.gate, timeframe_to_prev_date(self.strategy.timeframe, now)
        key = f"{self.link.prefix} {pair} {candle.isoformat()} {side} {gate}"
        # A strategy writes "no stop-loss" as -0.99.
        risk = min(max(abs(self.strategy.stoploss) / float(call["leverage"]), 0.002), 0.45)
        question = {"id": key, "symbol": pair, "action": side, "time": now.isoformat(), "wait": 0}
        question |= {"price": price, "stop": price * (1 + risk if side == "short" else 1 - risk)}
        scale, tighten = 1, 0
        if gate != "observe":
            answer = self.link.answers.get(key)
            if stake and answer is None:
                self.link.send("ruling", question)
            if not (answer and answer["status"] == "decided" and answer["enter"] is True):
                return 0
            scale, tighten = answer["scale"], answer["stop_tighten_pct"]
            if (
                not (0 < scale <= 1 and 0 <= tighten < 100)
                or time.monotonic() > self.link.open_until
            ):
                return 0
            stake = scaled(stake, scale, call)
        self.sized[pair] = question | {"scale": scale, "stop_tighten_pct": tighten, "gate": gate}
        return stake

    def confirm(self, own: Any, **call: Any) -> Any:
        entry = self.sized.pop(call["pair"], None)
        if entry is None:
            return self.link.gate == "observe" and own(**call)
        if not strategy_safe_wrapper(own, default_retval=True)(**call):
            return False
        self.entries[call["pair"]] = entry
        if entry["gate"] == "observe":
            self.link.send("ruling", entry)
        return self.save() or entry["gate"] == "observe"

    def addition(self, own: Any, **call: Any) -> Any:
        """The strategy is shown the trade at full size, so that its answer is scaled only once."""
        trade = call["trade"]
        if (scale := trade.get_custom_data("kestrel", {}).get("scale", 1)) == 1:
            return own(**call)
        full = deepcopy(trade)
        for row in (full, *full.orders):
            for name in filter(vars(row).get, SIZES):
                setattr(row, name, getattr(row, name) / scale)
        wanted = own(**call | {"trade": full})
        stake, *tag = wanted if isinstance(wanted, tuple) else (wanted,)
        if not stake or stake > 0:
            return stake and scaled(stake, scale, call), *tag
        # freqtrade refuses an exit that leaves less than the minimum, with a reserve of up to half.
        share = -stake / full.stake_amount
        left = (1 - share) * trade.stake_amount * trade.leverage
        return -trade.stake_amount * (1 if left < 1.5 * (call["min_stake"] or 0) else share), *tag

    def filled(self, own: Any, **call: Any) -> Any:
        """Before freqtrade puts the stop-loss on the exchange, where it may never move it."""
        self.run(self.label, self.tighten)
        return own(**call)

    def adjusted(self, own: Any, *given: Any, **call: Any) -> None:
        """After a fill, the strategy's own stop-loss may widen."""
        own(*given, **call)
        if call.get("after_fill"):
            self.run(self.tighten)

    def loop(self, own: Any, **call: Any) -> Any:
        self.run(self.label, self.tighten, self.report, self.save)
        return own(**call)

    def run(self, *steps: Any) -> None:
        for step in steps:
            strategy_safe_wrapper(step, supress_error=True)()

    def label(self) -> None:
        """Keep each answer with its trade, in freqtrade's own database."""
        for pair, entry in list(self.entries.items()):
            asked = datetime.fromisoformat(entry["time"])
            trades = Trade.get_trades_proxy(pair=pair, open_date=asked)
            for trade in trades[:1]:
                trade.set_custom_data("kestrel", entry)
            if trades or datetime.now(UTC) > asked + GRACE:
                del self.entries[pair]
        for key in [key for key in list(self.link.answers) if self.is_over(key)]:
            del self.link.answers[key]

    def tighten(self) -> None:
        for trade in Trade.get_open_trades():
            if tighten := trade.get_custom_data("kestrel", {}).get("stop_tighten_pct"):
                stoploss = abs(self.strategy.stoploss) * (1 - tighten / 100)
                sign = -1 if trade.is_short else 1
                wanted = trade.open_rate * (1 - sign * stoploss / trade.leverage)
                if (wanted - trade.stop_loss) * sign > 0:
                    # As a refresh, so that freqtrade does not call it a trailing stop.
                    trade.adjust_stop_loss(trade.open_rate, stoploss, allow_refresh=True)
                    Trade.commit()

    def report(self) -> None:
        """Kestrel lists the results that it lacks, so none is lost to an outage of either side."""
        for key in self.link.awaited:
            with suppress(ValueError):  # Another sender's id.
                prefix, pair, candle, _, _ = key.split()
                since = Trade.get_trades_proxy(pair=pair, open_date=datetime.fromisoformat(candle))
                own = (t for t in since if t.get_custom_data("kestrel", {}).get("id") == key)
                if (trade := next(own, None)) and not trade.is_open:
                    self.link.send("result", {"id": key} | result(trade))
                elif not trade and prefix == self.link.prefix and self.is_over(key):
                    self.link.send("result", {"id": key, "dropped": True})

    def is_over(self, key: str) -> bool:
        """Whether no entry can follow any more from the question with this id."""
        candle = datetime.fromisoformat(key.split()[2])
        return bool(
            datetime.now(UTC) > timeframe_to_next_date(self.strategy.timeframe, candle) + GRACE
        )

    def save(self) -> bool:
        unasked = [each for each in list(self.link.outbox.values()) if each.get("gate")]
        state = {"gate": self.link.gate, "entries": dict(self.entries), "unasked": unasked}
        state["prefix"] = self.link.prefix
        try:
            if state != self.saved:
                (draft := self.file.with_suffix(".tmp")).write_text(json.dumps(state))
                draft.replace(self.file)
                self.saved = state
        except Exception:
            log.exception("%s cannot be written, so under enforce nothing is entered.", self.file)
        return state == self.saved


def gate_in_rules(name: str) -> str | None:
    """The first `gate` after this name in RULES, which a container may not see."""
    with suppress(OSError):
        text = re.sub("#.*", "", Path(RULES).read_text(errors="replace").replace("\0", ""))
        found = re.search(rf"(?s)(?<![\w.-]){re.escape(name)}\W*:.*?\bgate\W+(\w+)", text)
        return found[1] if found else None
    return None


def scaled(stake: Any, scale: float, call: Fields) -> Any:
    """freqtrade raises a stake that is under the exchange's minimum, so that one becomes 0."""
    if scale == 1:
        return stake
    smaller = min(stake, call["max_stake"]) * scale
    return smaller if smaller >= (call["min_stake"] or 0) else 0


def result(trade: Any) -> Fields:
    """The prices are means over all fills, as a trade may have been added to or trimmed."""
    filled = [order for order in trade.orders if order.safe_filled]
    fields = {"opened": trade.open_date_utc.isoformat(), "closed": trade.close_date_utc.isoformat()}
    for name, enters in (("entry_price", True), ("exit_price", False)):
        own = [order for order in filled if (order.ft_order_side == trade.entry_side) == enters]
        value = sum(order.safe_filled * order.safe_price for order in own)
        fields[name] = value / sum(order.safe_filled for order in own) if own else trade.close_rate
    return fields | {"return_pct": 100 * (trade.close_profit or 0) / trade.leverage}
