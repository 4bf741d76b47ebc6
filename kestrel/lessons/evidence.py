"""The evidence ledger: numbered facts, written by code, that the learner must cite.

Its parts keep what the advisor had apart from what came later. Like a brief it names no coin, price
or date, and it says nothing of the rules, so that no lesson can be aimed at them.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from statistics import median

import numpy as np

from kestrel.advisor.masking import Masker
from kestrel.domain.context import coin_of
from kestrel.domain.decision import Decision
from kestrel.domain.facts import BUILT_IN
from kestrel.domain.market import Candles, History
from kestrel.domain.ports import World
from kestrel.domain.result import DecisionResult
from kestrel.domain.ruling import Outcome, Ruling
from kestrel.domain.setup import Setup
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import Exit

_ENDS = {
    Exit.STOP: "hit its stop",
    Exit.TARGET: "reached its target",
    Exit.SIGNAL: "was closed by its strategy",
}
_LEADER = "BTC"
_SOURCES = {
    **dict.fromkeys(
        ("open_interest", "long_short_ratio", "top_trader_ratio", "taker_flow"), "positioning data"
    ),
    **dict.fromkeys(("stablecoin_change", "fear_greed"), "a daily series"),
}


Ledger = Mapping[str, str]
"""By id: B1 ... from the brief, R1 ... from the ruling, F1 ... from what followed."""


def write_ledger(
    world: World, studied: DecisionResult, ruling: Ruling, peers: Collection[str], masker: Masker
) -> Ledger:
    """`peers` are the coins of its groups and sectors."""
    decision, ended = studied.decision, studied.result.ended
    brief = decision.advice.brief.splitlines() if decision.advice else []
    parts = {
        # What came of a candidate is not followed, so it matters only where one was chosen.
        "B": (line for line in brief if ruling.switch_to or not line.startswith("Candidate ")),
        "R": _ruling(ruling, masker),
        "F": chain(
            _result(studied),
            _notes(world, decision.setup, ended, masker),
            _market(world, decision, ended, peers),
            _texts(world, decision, ended, masker),
        ),
    }
    return {f"{part}{n}": line for part, lines in parts.items() for n, line in enumerate(lines, 1)}


def _ruling(ruling: Ruling, masker: Masker) -> Iterator[str]:
    yield f"The advisor ruled {ruling.action}, with a score delta of {ruling.score_delta:+d}"
    yield f"Its reason: {quoted(masker.mask(ruling.reason, masker.now))}"
    for number, use in enumerate(ruling.lessons, 1):
        relied_on = "true" if use.relied_on else "false"
        yield f"Its use of lesson {number}: label {use.label}, relied_on {relied_on}"


def _result(studied: DecisionResult) -> Iterator[str]:
    result, traded = studied.result, studied.decision.outcome is Outcome.APPROVED
    hours = (result.ended - studied.decision.setup.time) / HOUR
    yield f"The setup was {'traded' if traded else 'not traded, but was followed on paper'}"
    yield f"It {_ENDS.get(result.exit, 'ran out of time')} after {hours:.1f} hours"
    yield f"Result: {result.r:+.2f} stop distances, after costs of {result.cost_r:.2f}"
    yield f"Furthest in its favour: {result.best_r:+.2f} stop distances"
    yield f"Furthest against it: {result.worst_r:+.2f} stop distances"


def _notes(world: World, setup: Setup, ended: int, masker: Masker) -> Iterator[str]:
    for note in world.notes.active(setup.symbol, ended):
        if (after := (note.received - setup.time) / HOUR) > 0:
            text = quoted(masker.mask(note.text, note.received))
            yield f"A note that came {after:.1f} hours after the ruling: {text}"


def quoted(text: str) -> str:
    return '"' + " ".join(text.replace('"', "'").split())[:400] + '"'


def _market(world: World, decision: Decision, ended: int, peers: Collection[str]) -> Iterator[str]:
    symbol, since = decision.setup.symbol, decision.setup.time
    for what in _moves(world, symbol, since, ended, peers):
        yield f"{what} (source: candles)"
    if history := world.market.history(symbol):
        if (ratio := _volume_ratio(history.candles, since, ended)) is not None:
            yield f"Volume: {ratio:.2f} times that of the day before (source: candles)"
        yield from _funding(history, decision, ended)
    for name, source in _SOURCES.items():
        (value,) = world.facts.values(name, symbol, np.array([ended], np.int64)).tolist()
        if not np.isnan(value) and value != decision.facts.get(name):
            yield f"{BUILT_IN[name].line(value)} (source: {source}, {_after(ended, since)})"


def _moves(
    world: World, symbol: str, since: int, until: int, peers: Collection[str]
) -> Iterator[str]:
    """Up or down, whichever way the setup traded."""
    found = {coin_of(h.symbol): _move(h.candles, since, until) for h in world.market.universe()}
    others = {coin: move for coin, move in found.items() if move is not None}
    if (own := others.pop(coin_of(symbol), None)) is not None:
        yield f"This coin's price: {own:+.1f}%"
    if _LEADER in others:
        yield f"The market leader's price: {others[_LEADER]:+.1f}%"
    of_peers = [move for coin, move in others.items() if coin in peers]
    for name, moves in (("other coins", [*others.values()]), ("its peers", of_peers)):
        if moves:
            rose = f"{sum(move > 0 for move in moves)} of {len(moves)} rose"
            yield f"Median of {name}: {median(moves):+.1f}%, and {rose}"


def _texts(world: World, decision: Decision, ended: int, masker: Masker) -> Iterator[str]:
    symbol, since = decision.setup.symbol, decision.setup.time
    if (event := decision.event) and event.time <= ended:
        name = quoted(masker.mask(event.name, event.time))
        yield f"An event: {name} (source: the calendar, {_after(event.time, since)})"
    for item in world.news.between(symbol, since, ended):
        about = "on this coin" if coin_of(symbol) in item.coins else "on the market"
        title, outlet = masker.headline(item)
        source, when = quoted(outlet) if outlet else "a feed", _after(item.first_seen, since)
        yield f"News {about}: {quoted(title)} (source: {source}, {when})"


def _after(time: int, ruling: int) -> str:
    return f"{(time - ruling) / HOUR:.1f}h later"


def _move(candles: Candles, since: int, until: int) -> float | None:
    first, last = candles.closed_by(since) - 1, candles.closed_by(until) - 1
    if not 0 <= first < last or since - candles.time.item(first) > 2 * candles.timeframe:
        return None
    return 100 * (candles.close.item(last) / candles.close.item(first) - 1)


def _volume_ratio(candles: Candles, since: int, until: int) -> float | None:
    start, first, last = map(candles.closed_by, (since - DAY, since, until))
    before, during = candles.volume[start:first], candles.volume[first:last]
    return float(during.mean() / before.mean()) if len(during) and before.any() else None


def _funding(history: History, decision: Decision, ended: int) -> Iterator[str]:
    funding, since = history.funding, decision.setup.time
    if len(rows := ((funding.time > since) & (funding.time <= ended)).nonzero()[0]):
        paid = 100 * funding.value.item(rows[-1]) * decision.setup.side.sign + 0.0
        when = _after(funding.time.item(rows[-1]), since)
        yield f"Funding paid by the trade's side: {paid:+.4f}% (source: last settlement, {when})"
