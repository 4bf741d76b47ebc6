"""Makes an outside signal into setups, with the facts that the scanner's own would have."""

from decimal import Context, Decimal

import numpy as np

from kestrel.domain.market import History, to_decimal
from kestrel.domain.setup import Features, Setup, Side
from kestrel.domain.signal import OutsideSignal, SignalRefusal, SignalRefusedError
from kestrel.domain.text import amount
from kestrel.domain.times import iso
from kestrel.rules.strategies import Strategy
from kestrel.scanner.features import measure, read_inputs, rsi
from kestrel.scanner.playbooks import Playbooks

_DISTANCE = Context(prec=5)


def facts_at(history: History, playbooks: Playbooks, close: int) -> Features:
    """Raises SignalRefusedError."""
    candles, lengths = history.candles, playbooks.indicators
    count, window = candles.closed_by(close), playbooks.warm_up(candles.timeframe)
    if count < window:
        raise _no_candles(f"{history.symbol} has {count} candles, and its facts need {window}")
    if candles.time.item(count - 1) + candles.timeframe != close:
        raise _no_candles(f"{history.symbol} has no candle that closed at {iso(close)}")
    recent = History(history.symbol, candles[count - window : count], history.funding)
    strength = rsi(recent.candles.close, lengths.rsi_bars)
    features = measure(read_inputs(recent, np.array([window - 1]), strength, lengths), lengths)
    if not features.measured()[0]:
        raise _no_candles(f"{history.symbol} has not moved or traded enough to be measured")
    return features.facts(0, lengths)


def signal_setups(
    signal: OutsideSignal, strategy: Strategy, facts: Features, price: Decimal, time: int
) -> list[Setup]:
    """The signal, its mirror image, or both, entered at `price`. Raises SignalRefusedError."""
    side = Side(signal.action.value)
    risk = _risk(signal, strategy, side, price, facts)
    reward = risk * to_decimal(strategy.reward_ratio)
    if signal.target is not None:
        reward = (signal.target - price) * side.sign
    if reward <= 0:
        raise SignalRefusedError(SignalRefusal.BAD_TARGET, _wrong_side("take-profit", side, price))
    score = strategy.score if signal.score is None else signal.score
    setups = []
    for playbook, mirrored in strategy.playbooks(signal.strategy).items():
        way = side.opposite if mirrored else side
        stop, target = price - risk * way.sign, price + reward * way.sign
        if min(stop, target) <= 0:
            reason = SignalRefusal.BAD_STOP if stop <= 0 else SignalRefusal.BAD_TARGET
            raise SignalRefusedError(reason, f"an exit of the {way} would be at or under zero")
        plan = price, stop, target, score, {"strategy": score}
        setups.append(
            Setup(time, signal.symbol, way, playbook, mirrored, *plan, facts, signal.strategy)
        )
    return setups


def _risk(
    signal: OutsideSignal, strategy: Strategy, side: Side, price: Decimal, facts: Features
) -> Decimal:
    """The stop's distance. The default is kept within the bounds; a signal's own is refused."""
    nearest, furthest = (
        price * pct / 100 for pct in (strategy.min_stop_pct, strategy.max_stop_pct)
    )
    if signal.stop is None:
        atr = price * to_decimal(facts.atr_pct) / 100
        return min(max(_DISTANCE.multiply(atr, to_decimal(strategy.stop_atr)), nearest), furthest)
    risk = (price - signal.stop) * side.sign
    if risk <= 0:
        raise SignalRefusedError(SignalRefusal.BAD_STOP, _wrong_side("stop-loss", side, price))
    if not nearest <= risk <= furthest:
        raise SignalRefusedError(
            SignalRefusal.BAD_STOP,
            f"its stop-loss is {risk / price:.2%} from {amount(price)}, and min_stop_pct and "
            f"max_stop_pct allow {strategy.min_stop_pct}% to {strategy.max_stop_pct}%",
        )
    return risk


def _wrong_side(what: str, side: Side, price: Decimal) -> str:
    return f"its {what} is on the wrong side of {amount(price)} for a {side}"


def _no_candles(detail: str) -> SignalRefusedError:
    return SignalRefusedError(SignalRefusal.NO_CANDLES, detail)
