"""The model of rules/exits.yaml, what it asks of an open position, and how that fits a contract.

The brokers and the results all go by `judge_exits`, so they agree. No model has a say.
"""

from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from kestrel.domain.fields import Section, Share
from kestrel.domain.fills import Costs
from kestrel.domain.market import Floats, Instrument, to_step
from kestrel.domain.setup import Setup, Side
from kestrel.domain.text import amount
from kestrel.domain.trade import Adjustment, AdjustmentCause, AdjustmentState, Trade

_ROUNDING = 1e-9
"""In R: a close that is exactly on a level has reached it."""


class BreakEven(Section):
    after_r: float = Field(gt=0, le=100)
    """Once a close is this many R in profit, the stop-loss moves to the fill, plus costs."""


class Trail(Section):
    after_r: float = Field(ge=0, le=100)
    """Once a close is this many R in profit, the stop-loss follows the best close."""
    distance_atr: float = Field(ge=0.1, le=20)
    """How far behind it, in hourly ATRs as they were at the setup."""


class Partial(Section):
    at_r: float = Field(gt=0, le=100)
    """At the first close that is this many R in profit."""
    share: Share = Field(gt=0, lt=1)
    """How much of the entry is closed."""


class OnAlarm(StrEnum):
    """From mildest to strictest."""

    ALERT = "alert"
    TIGHTEN = "tighten"
    CLOSE = "close"


class ExitRules(Section):
    break_even: BreakEven | None = None
    trail: Trail | None = None
    partials: tuple[Partial, ...] = Field(default=(), max_length=10)

    @model_validator(mode="after")
    def _leaves_a_position(self) -> Self:
        if sum(partial.share for partial in self.partials) >= 1:
            raise ValueError(
                "the shares of `partials` add up to the whole position: lower them, "
                "and leave the rest to the take-profit"
            )
        return self

    @cached_property
    def first_r(self) -> float | None:
        """Short of this profit nothing happens. None where every rule is off."""
        levels = [rule.after_r for rule in (self.break_even, self.trail) if rule]
        return min(levels + [partial.at_r for partial in self.partials], default=None)


class PlaybookExits(ExitRules):
    on_alarm: OnAlarm | None = None
    """Left out, the general one holds."""


class Exits(ExitRules):
    on_alarm: OnAlarm = OnAlarm.ALERT
    """On a hack, depeg or delisting of a held coin. `tighten` halves the way to the stop-loss."""
    playbooks: dict[str, PlaybookExits] = Field(default_factory=dict, max_length=400)
    """By playbook or strategy. One that is listed has only the rules under its name."""

    def rules_for(self, playbook: str) -> ExitRules:
        return self.playbooks.get(playbook, self)

    def on_alarm_for(self, playbook: str | None) -> OnAlarm:
        own = self.playbooks.get(playbook or "")
        return (own and own.on_alarm) or self.on_alarm

    @property
    def acts_on_alarms(self) -> bool:
        names = (None, *self.playbooks)
        return any(self.on_alarm_for(name) is not OnAlarm.ALERT for name in names)


def on_alarm_held(at_entry: Exits, now: Exits, playbook: str | None) -> OnAlarm:
    """What an alarm does to an open position. An edit can only make it stricter."""
    return max(at_entry.on_alarm_for(playbook), now.on_alarm_for(playbook), key=[*OnAlarm].index)


@dataclass(frozen=True, slots=True)
class Basis:
    """What a position's exits are measured by, as prices."""

    side: Side
    fill: float
    risk: float
    """One R: the setup's own stop distance."""
    atr: float
    break_even: float

    @classmethod
    def of(cls, setup: Setup, fill: float, costs: Costs) -> "Basis":
        risk, atr = float(abs(setup.entry - setup.stop)), float(setup.entry) * setup.facts.atr_pct
        return cls(setup.side, fill, risk, atr / 100, costs.break_even(setup.side, fill))

    def reached(self, price: Any, r: float) -> Any:
        """Of one price, or of each in an array."""
        return (price - self.fill) * self.side.sign / self.risk >= r - _ROUNDING


@dataclass(frozen=True, slots=True)
class WantedExits:
    stop: tuple[float, AdjustmentCause] | None
    """It counts only where it is tighter than the one in force."""
    share: Decimal
    """How much of the entry ought to be closed by now, in all."""


def telling_closes(rules: ExitRules, basis: Basis, closes: Floats) -> list[int]:
    """The places among a position's closes at which the rules may ask for more than before."""
    if rules.first_r is None or not len(closes):
        return []
    best = np.maximum.accumulate(gains := closes * basis.side.sign)
    telling = basis.reached(closes, rules.first_r)
    telling[1:] &= gains[1:] > best[:-1]
    places: list[int] = telling.nonzero()[0].tolist()
    return places


def judge_exits(rules: ExitRules, basis: Basis, best: float, last: float) -> WantedExits:
    """`best` is the most favourable close since the entry, and `last` the latest."""
    sign, stops = basis.side.sign, []
    if rules.break_even and basis.reached(best, rules.break_even.after_r):
        stops.append((basis.break_even, AdjustmentCause.BREAK_EVEN))
    if rules.trail and basis.reached(best, rules.trail.after_r):
        stops.append((best - sign * rules.trail.distance_atr * basis.atr, AdjustmentCause.TRAIL))
    shares = (partial.share for partial in rules.partials if basis.reached(last, partial.at_r))
    return WantedExits(max(stops, key=lambda s: s[0] * sign, default=None), sum(shares, Decimal(0)))


def judge_edited(
    at_entry: ExitRules, now: ExitRules, basis: Basis, best: float, last: float
) -> WantedExits:
    """The stricter of both rules. Those of an edit set no stop-loss that would close at once."""
    kept = judge_exits(at_entry, basis, best, last)
    if now is at_entry:
        return kept
    new = judge_exits(now, basis, best, last)
    if new.stop and (last - new.stop[0]) * basis.side.sign <= 0:
        new = judge_exits(now, basis, last, last)
    stops = filter(None, (kept.stop, new.stop))
    tightest = max(stops, key=lambda stop: stop[0] * basis.side.sign, default=None)
    return WantedExits(tightest, max(kept.share, new.share))


def stop_on_tick(trade: Trade, stop: float | Decimal, terms: Instrument) -> Decimal:
    """Rounded towards the market, once the noise of floats is off."""
    return to_step(Decimal(f"{stop:.12g}"), terms.tick, up=trade.plan.side.sign > 0)


def was_asked_for(trade: Trade, size: Decimal) -> bool:
    """Whether a rule's partial exit down to `size` has had its one try."""
    tried = (m for m in trade.moves if m.cause is AdjustmentCause.PARTIAL and m.size is not None)
    return any(m.size and m.size <= size and m.state is not AdjustmentState.LAPSED for m in tried)


def partial_exit(trade: Trade, move: Adjustment, terms: Instrument) -> Adjustment:
    """`move` with its quantity, or skipped with the reason."""
    assert move.size
    quantity = to_step(trade.held - move.size, terms.lot, up=False)

    def too_small(coins: Decimal) -> bool:
        return not coins or coins < terms.min_quantity or coins * move.price < terms.min_notional

    if too_small(quantity):
        reason = f"{amount(trade.held - move.size)} is under the exchange's minimum order"
    elif too_small(trade.held - quantity):
        reason = f"it would leave {amount(trade.held - quantity)}, under the exchange's minimum"
    else:
        return replace(move, quantity=quantity)
    return replace(move, state=AdjustmentState.SKIPPED, detail=reason)
