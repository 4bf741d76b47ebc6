"""Follows every setup to its result, on the paper broker's fill model.

Only those still open are held in memory, also after a restart. A recorded market shows the
future, so an end may be found early. It is held back until its close.
"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from kestrel.domain.decision import Decision
from kestrel.domain.fills import (
    NEVER,
    Costs,
    ExitLevels,
    Silence,
    Touch,
    entered_at,
    first_exit,
    funding_per_coin,
)
from kestrel.domain.market import Candles, History
from kestrel.domain.ports import Market
from kestrel.domain.result import DecisionResult, PendingResult, Result
from kestrel.domain.setup import Gate, Setup, Side
from kestrel.domain.signal import OwnTrade
from kestrel.domain.times import DAY
from kestrel.domain.trade import Exit
from kestrel.journal.results import ResultStore
from kestrel.rules.exits import Basis, ExitRules, Exits, judge_exits, telling_closes
from kestrel.scanner.exit_signals import ExitSignals

PATIENCE = DAY
"""How long past its time limit a setup waits for candles."""

_PLACES = 6


def measure(
    pending: PendingResult,
    history: History,
    end: Touch,
    costs: Costs,
    known: int,
    rules: ExitRules | None = None,
) -> Result:
    """Reads no candle after `end`."""
    setup, verdict, candles = pending.decision.setup, pending.decision.verdict, history.candles
    rows = _rows(pending, candles, end.time)
    opened, sign = candles.open.item(rows[0]), setup.side.sign
    risk = float(abs(setup.entry - setup.stop))

    def in_r(amount: float) -> float:
        return round(amount / risk, _PLACES) + 0.0

    def net(touch: Touch) -> float:
        bought, sold = (
            opened * (1 + sign * costs.slippage),
            touch.price * (1 - sign * costs.slippage),
        )
        funding = funding_per_coin(history, setup.side, setup.time + 1, touch.time)
        return (sold - bought) * sign - (bought + sold) * costs.fee - funding

    flinched = None
    if verdict is not None and verdict.flinch.stop_tighten_pct:
        tighter = float(verdict.flinch.tighten(setup.entry, setup.stop))
        flinched = _touch(pending, candles, rows, [(0, tighter)]) or end
    gains = [(price - opened) * sign for price in _extremes(candles, rows, setup.side, end)]
    profit, managed, managed_ended = net(end), None, None
    if rules and rules.first_r is not None:
        basis = Basis.of(setup, opened * (1 + sign * costs.slippage), costs)
        legs = _managed_exits(pending, candles, rows, end, rules, basis)
        managed = in_r(sum(share * net(touch) for share, touch in legs))
        managed_ended = max(touch.time for share, touch in legs if share > 0)
    return Result(
        decision_id=setup.id,
        ended=end.time,
        known=known,
        exit=end.exit,
        r=in_r(profit),
        cost_r=in_r((end.price - opened) * sign - profit),
        best_r=in_r(max(0.0, *gains)),
        worst_r=in_r(min(0.0, *gains)),
        flinch_r=None if flinched is None else in_r(net(flinched)),
        flinch_exit=None if flinched is None else flinched.exit,
        managed_r=managed,
        managed_ended=managed_ended,
    )


def reported(decision: Decision, trade: OwnTrade, history: History | None, known: int) -> Result:
    """A gated bot's trade in R. The candles add only how far the price went meanwhile."""
    setup, verdict = decision.setup, decision.verdict
    one_r = float(1 - setup.stop / setup.entry)  # Negative for a short.
    r, gross = trade.gain / abs(one_r), (trade.exit_price / trade.entry_price - 1) / one_r
    moves, flinch_r, flinch_exit = [0.0, gross], None, None
    if history:
        held = history.candles
        held = held[held.closed_by(trade.opened) + 1 : held.closed_by(trade.closed)]
        extremes = (held.low.min(), held.high.max()) if len(held) else ()
        moves += [(float(price) / float(setup.entry) - 1) / one_r for price in extremes]
    if verdict and verdict.flinch.stop_tighten_pct:
        # A bot that obeyed had the closer stop-loss already.
        closer = float(verdict.flinch.stop_tighten_pct) / 100 - 1
        stopped = setup.gate is Gate.OBSERVE and min(moves) <= closer
        flinch_r, flinch_exit = (closer + r - gross, Exit.STOP) if stopped else (r, Exit.SIGNAL)
    figures = r, gross - r, max(moves), min(moves), flinch_r
    return Result(setup.id, trade.closed, known, Exit.SIGNAL, *figures, flinch_exit, reported=True)


def _managed_exits(
    pending: PendingResult,
    candles: Candles,
    rows: range,
    end: Touch,
    rules: ExitRules,
    basis: Basis,
) -> list[tuple[float, Touch]]:
    """The exits that the exit rules give each share of the setup, none later than `end`."""
    sign, stops = basis.side.sign, [(0, float(pending.decision.setup.stop))]
    closes, taken, parts = candles.close[rows.start : rows.stop - 1], 0.0, []
    for at in telling_closes(rules, basis, closes):
        price, closed = closes.item(at), candles.time.item(rows.start + at) + candles.timeframe
        wanted = judge_exits(rules, basis, price, price)
        if wanted.stop and (wanted.stop[0] - stops[-1][1]) * sign > 0:
            stops.append((closed, wanted.stop[0]))
        if (share := float(wanted.share)) > taken:
            parts.append((share - taken, Touch(closed, price, Exit.STOP)))
            taken = share
    last = (_touch(pending, candles, rows, stops) if stops[1:] else None) or end
    parts = [(share, touch) for share, touch in parts if touch.time < last.time]
    return [*parts, (1 - sum(share for share, _ in parts), last)]


def _rows(pending: PendingResult, candles: Candles, until: int) -> range:
    first = candles.closed_by(pending.decision.setup.time)
    # Without the setup's own candle, these start too late to tell what became of it.
    return range(first, candles.closed_by(until)) if first else range(0)


def _touch(
    pending: PendingResult,
    candles: Candles,
    rows: range,
    stops: Sequence[tuple[int, float]] | None = None,
) -> Touch | None:
    """The setup's exit, under its own stop-loss or under `stops`."""
    setup = pending.decision.setup
    levels = ExitLevels.of(
        setup.side, [(0, setup.stop)], setup.target, setup.roi_prices, pending.close_by
    )
    touch = first_exit(candles, rows, levels._replace(stops=stops) if stops else levels)
    if touch and touch.exit is Exit.TIME and pending.closed_by_signal:
        return Touch(touch.time, pending.fill or touch.price, Exit.SIGNAL)
    return touch


def _extremes(candles: Candles, rows: range, side: Side, end: Touch) -> list[float]:
    """Prices seen while the position was open. In its last candle, the worse came first."""
    last = rows[-1]
    prices = [end.price, candles.open.item(last)]
    at_open = end.price == prices[1] and end.price != candles.close.item(last)
    lived_through = not at_open and end.exit in (Exit.TIME, Exit.SIGNAL, Exit.END_OF_DATA)
    if whole := range(rows[0], last + lived_through):
        # On so few candles, `argmax` takes a fifth of the time of `max`.
        highs, lows = candles.high[whole.start : whole.stop], candles.low[whole.start : whole.stop]
        prices += [highs.item(highs.argmax()), lows.item(lows.argmin())]
    if end.exit is Exit.TARGET and end.price != prices[1]:
        prices.append((candles.low if side is Side.LONG else candles.high).item(last))
    return prices


class ResultTracker:
    def __init__(
        self, market: Market, store: ResultStore, costs: Costs, exit_signals: ExitSignals
    ) -> None:
        self._market, self._store, self._costs = market, store, costs
        self._exit_signals = exit_signals
        self.exits = Exits()
        """A result goes by those that are in force when it is settled."""
        self._open: dict[str, PendingResult] = {}
        """By id, oldest first."""
        self._reported: list[DecisionResult] = []
        self._ends: dict[str, Touch] = {}
        self._silence = Silence()
        self._next_looks: list[tuple[int, str]] = []
        for pending in sorted(store.pending_results(), key=lambda each: each.decision.setup.time):
            self._add(pending)

    @property
    def symbols(self) -> Mapping[str, int]:
        """The symbols whose candles are still needed, and from when."""
        return {setup.symbol: setup.time for setup in reversed(self.setups)}

    @property
    def setups(self) -> list[Setup]:
        return [pending.decision.setup for pending in self._open.values()]

    def follow(self, decision: Decision, seq: int | None, close_by: int | None) -> None:
        """A decision with an order comes twice: the second time with its seq and last outcome."""
        if pending := self._open.get(decision.id):
            self._open[decision.id] = replace(pending, decision=decision, seq=seq)
        elif decision.plan is None or seq is None:
            pending = PendingResult(decision, seq, close_by or NEVER)
            self._store.begin(pending)
            self._add(pending)

    def close_early(
        self, is_closed: Callable[[Setup], bool], time: int, fill: float | None = None
    ) -> None:
        """Traded or not, a strategy's setup ends with the candle in which the strategy ends it."""
        keys = {
            key
            for key, pending in self._open.items()
            if time < pending.close_by and is_closed(pending.decision.setup)
        }
        for key in sorted(keys):
            pending = self._open[key]
            close_by = max(time, pending.decision.setup.time + 1)
            self._open[key] = replace(pending, close_by=close_by, closed_by_signal=True, fill=fill)
            self._store.begin(self._open[key])
            self._ends.pop(key, None)
        if keys:
            looks = self._next_looks
            self._next_looks = sorted((time if key in keys else at, key) for at, key in looks)

    def forget(self, key: str) -> None:
        """Stop following a setup, whose result comes from its bot."""
        if self._open.pop(key, None):
            self._ends.pop(key, None)
            self._next_looks = sorted(look for look in self._next_looks if look[1] != key)

    def report(self, decision: Decision, seq: int | None, trade: OwnTrade, now: int) -> None:
        """Store a gated bot's result, in place of any estimate."""
        self.forget(decision.id)
        result = reported(decision, trade, self._market.history(decision.setup.symbol), now)
        self._reported.append(self._store.end(PendingResult(decision, seq, trade.closed), result))

    def advance(self, close: int) -> list[DecisionResult]:
        """The results that the candles closed by `close` have settled."""
        due = []
        while self._next_looks and self._next_looks[0][0] <= close:
            due.append(heapq.heappop(self._next_looks)[1])
        if not (due or self._reported):
            return []
        signalled = self._exit_signals.first(self._open[key].decision.setup for key in due)
        for key, time in signalled.items():
            if time < self._open[key].close_by:
                self._open[key] = replace(self._open[key], close_by=time, closed_by_signal=True)
        ended: list[tuple[PendingResult, Touch | None]] = []
        for key in due:
            pending = self._open[key]
            end = self._ends.pop(key, None) or self._end_of(pending)
            if end is not None and end.time <= close:
                ended.append((pending, end))
            elif close >= pending.close_by + PATIENCE:
                ended.append((pending, self._last_price(pending, close)))
            elif end is not None:
                self._ends[key] = end
                heapq.heappush(self._next_looks, (end.time, key))
            elif (look := self._next_look(pending, close)) is not None:
                heapq.heappush(self._next_looks, (look, key))
            else:
                ended.append((pending, self._last_price(pending, close)))
        found, self._reported = self._reported, []
        return found + self._release(ended, close) if ended else found

    def finish(self, close: int) -> list[DecisionResult]:
        """At the end of a replay, value what is still open at its last price."""
        settled = self.advance(close)
        rest = [(pending, self._last_price(pending, close)) for pending in self._open.values()]
        return settled + self._release(rest, close)

    def _add(self, pending: PendingResult) -> None:
        setup = pending.decision.setup
        self._open[setup.id] = pending
        heapq.heappush(self._next_looks, (setup.time + 1, setup.id))

    def _next_look(self, pending: PendingResult, close: int) -> int | None:
        """When new candles may show its end. None once they have stopped, as after a delisting."""
        history = self._market.history(symbol := pending.decision.setup.symbol)
        if self._silence.has_lasted(symbol, history, close):
            return None
        newest = history.candles.time.item(-1) + history.candles.timeframe if history else 0
        return min(max(newest, close + 1), pending.close_by + PATIENCE)

    def _history(self, pending: PendingResult) -> History | None:
        setup = pending.decision.setup
        history = self._market.history(setup.symbol)
        return history and entered_at(history, setup.time, float(setup.entry))

    def _end_of(self, pending: PendingResult) -> Touch | None:
        """The setup's exit in the candles, which may run past the clock."""
        if (history := self._history(pending)) is None:
            return None
        rows = _rows(pending, history.candles, pending.close_by + PATIENCE)
        return _touch(pending, history.candles, rows)

    def _last_price(self, pending: PendingResult, close: int) -> Touch | None:
        """The price to value a setup whose candles ran out, or None if it was never entered."""
        history, until = self._history(pending), min(close, pending.close_by + PATIENCE)
        if history is None or not (rows := _rows(pending, candles := history.candles, until)):
            return None
        closed = candles.time.item(rows[-1]) + candles.timeframe
        return Touch(closed, candles.close.item(rows[-1]), Exit.END_OF_DATA)

    def _release(
        self, ended: list[tuple[PendingResult, Touch | None]], close: int
    ) -> list[DecisionResult]:
        """The published first, by seq, then the others by id."""
        found = []
        for pending, end in sorted(ended, key=lambda pair: _order(pair[0])):
            del self._open[pending.decision.id]
            history = self._history(pending)
            if end is None or history is None:
                self._store.abandon(pending)
            else:
                rules = self.exits.rules_for(pending.decision.setup.playbook)
                result = measure(pending, history, end, self._costs, close, rules)
                found.append(self._store.end(pending, result))
        return found


def _order(pending: PendingResult) -> tuple[bool, int, str]:
    return pending.seq is None, pending.seq or 0, pending.decision.id
