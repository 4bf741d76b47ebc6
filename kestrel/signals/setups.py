"""Makes an outside signal into setups, with the facts that the scanner's own would have."""

from dataclasses import replace
from decimal import Decimal

from kestrel.domain.market import History
from kestrel.domain.setup import Features, Setup, Side
from kestrel.domain.signal import OutsideSignal, SignalRefusal, SignalRefusedError
from kestrel.domain.text import amount
from kestrel.domain.times import iso
from kestrel.rules.strategies import Strategy
from kestrel.scanner.features import FeatureColumns, Mask, inputs_of, measure
from kestrel.scanner.plan import unsound
from kestrel.scanner.playbooks import Playbooks

Measured = dict[str, tuple[History, Playbooks, range, FeatureColumns, Mask]]
"""By symbol, the rows that were last measured. A recording's next signals fall among them."""
_ROWS_AT_ONCE = 2000


def facts_at(history: History, playbooks: Playbooks, close: int, known: Measured) -> Features:
    """Raises SignalRefusedError."""
    candles, lengths = history.candles, playbooks.indicators
    count, window = candles.closed_by(close), playbooks.warm_up(candles.timeframe)
    if count < window:
        raise _no_candles(f"{history.symbol} has {count} candles, and its facts need {window}")
    if candles.time.item(count - 1) + candles.timeframe != close:
        raise _no_candles(f"{history.symbol} has no candle that closed at {iso(close)}")
    last = known.get(history.symbol)
    if not (last and last[0] is history and last[1] is playbooks and count - 1 in last[2]):
        rows = range(count - 1, len(candles))[:_ROWS_AT_ONCE]
        features = measure(inputs_of(history, rows, playbooks), lengths)
        last = known[history.symbol] = history, playbooks, rows, features, features.measured()
    *_, rows, features, measured = last
    if not measured[at := rows.index(count - 1)]:
        raise _no_candles(f"{history.symbol} has not moved or traded enough to be measured")
    return features.facts(at, lengths)


def signal_setups(
    signal: OutsideSignal, strategy: Strategy, facts: Features, price: Decimal, time: int
) -> list[Setup]:
    """The signal, its mirror image, or both, entered at `price`. Raises SignalRefusedError."""
    side = Side(signal.action.value)
    if own := signal.price:  # A bot's market may have another quote, or another unit.
        stop, target = (each and each * price / own for each in (signal.stop, signal.target))
        signal = replace(signal, stop=stop, target=target)
    if strategy.target == "signal" and signal.target is None:
        raise SignalRefusedError(SignalRefusal.BAD_TARGET, _missing("target"))
    stop = price - _risk(signal, strategy, side, price, facts) * side.sign
    score = strategy.score if signal.score is None else signal.score
    setups = list(
        strategy.setups(
            signal.strategy,
            side,
            price,
            stop,
            signal.target,
            time=time,
            symbol=signal.symbol,
            score=score,
            parts={"strategy": score},
            facts=facts,
            strategy=signal.strategy,
            gate=strategy.gate,
        )
    )
    for setup in setups:
        if what := unsound(setup):
            reason = SignalRefusal.BAD_STOP if what == "stop-loss" else SignalRefusal.BAD_TARGET
            detail = f"{_wrong_side(what, setup.side, price)}, or at or under zero"
            raise SignalRefusedError(reason, detail)
    return setups


def _risk(
    signal: OutsideSignal, strategy: Strategy, side: Side, price: Decimal, facts: Features
) -> Decimal:
    """The stop's distance. One in ATRs is kept within the bounds; a signal's own is refused."""
    nearest, furthest = (
        price * pct / 100 for pct in (strategy.min_stop_pct, strategy.max_stop_pct)
    )
    if signal.stop is None:
        if strategy.stop == "signal":
            raise SignalRefusedError(SignalRefusal.BAD_STOP, _missing("stop"))
        risk = strategy.stop_distance(price, facts.atr_pct)
        return risk if strategy.stop_pct else min(max(risk, nearest), furthest)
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


def _missing(key: str) -> str:
    return f"it has no `{key}`, and signals.yaml says `{key}: signal`"


def _wrong_side(what: str, side: Side, price: Decimal) -> str:
    return f"its {what} is on the wrong side of {amount(price)} for a {side}"


def _no_candles(detail: str) -> SignalRefusedError:
    return SignalRefusedError(SignalRefusal.NO_CANDLES, detail)
