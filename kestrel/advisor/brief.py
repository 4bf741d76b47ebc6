"""Writes the brief: one fact a line, in relative terms, with no symbol, price, date or balance."""

from collections.abc import Mapping
from dataclasses import dataclass

from kestrel.domain.ruling import CANDIDATE_LETTERS, Question
from kestrel.domain.setup import Setup
from kestrel.rules.rubric import Fact

_LINES: Mapping[Fact, str] = {
    Fact.TREND_4H: "4-hour trend: {:+.2f} ATRs in the trade's direction",
    Fact.TREND_1H: "Hourly trend: {:+.2f} ATRs in the trade's direction",
    Fact.EXTENSION: "Extension from the hourly mean: {:+.2f} ATRs in the trade's direction",
    Fact.RSI: "RSI in the trade's direction: {:.1f}",
    Fact.VOLUME_RATIO: "Volume: {:.2f} times its recent mean",
    Fact.VOLATILITY: "Volatility: {:.2f} times its usual level",
    Fact.FUNDING: "Funding paid by the trade's side: {:+.4f}% per 8 hours",
    Fact.OPEN_INTEREST: "Open interest: {:+.1f}% over 24 hours",
}


@dataclass(frozen=True, slots=True)
class Brief:
    lines: tuple[str, ...]
    facts: frozenset[Fact]
    """Which facts it holds. A reading that rests on another is left out of the request."""
    letters: tuple[str, ...]
    """The candidates that a SWITCH may name."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def measures(setup: Setup, open_interest_change_pct: float | None = None) -> dict[Fact, float]:
    """The numbers of a brief, turned so that positive is the trade's direction."""
    facts, sign = setup.facts, setup.side.sign
    known = {
        Fact.TREND_4H: facts.trend_4h * sign,
        Fact.TREND_1H: facts.trend_1h * sign,
        Fact.EXTENSION: facts.extension * sign,
        Fact.RSI: round(50 + (facts.rsi - 50) * sign, 1),
        Fact.VOLUME_RATIO: facts.volume_ratio,
        Fact.VOLATILITY: facts.volatility,
        Fact.FUNDING: None if facts.funding_pct is None else facts.funding_pct * sign,
        Fact.OPEN_INTEREST: open_interest_change_pct,
        Fact.CASCADE: abs(facts.cascade),
    }
    # Adding zero turns -0.0 into 0.0.
    return {fact: value + 0.0 for fact, value in known.items() if value is not None}


def write_brief(question: Question) -> Brief:
    setup = question.setup
    known = measures(setup, question.open_interest_change_pct)
    stop_pct = abs(setup.entry - setup.stop) / setup.entry * 100
    reward = abs(setup.target - setup.entry) / abs(setup.entry - setup.stop)
    candidates = dict(zip(CANDIDATE_LETTERS, question.candidates, strict=False))
    lines = (
        f"Setup: {_title(setup)}",
        f"Stop: {stop_pct:.2f}% away; target: {reward:.1f} times as far",
        f"Market regime: {setup.facts.regime}",
        *(line.format(known[fact]) for fact, line in _LINES.items() if fact in known),
        f"Liquidation cascade: {_cascade(setup)}",
        *(f"Candidate {letter}: {_summary(other)}" for letter, other in candidates.items()),
    )
    return Brief(lines, frozenset(known), tuple(candidates))


def _title(setup: Setup) -> str:
    playbook = setup.playbook.replace("_", " ")
    if setup.counter_signal:
        playbook = f"against a {setup.side.opposite} {playbook} signal"
    return f"{setup.side} {playbook}, scanner score {setup.score} of 100"


def _cascade(setup: Setup) -> str:
    if not setup.facts.cascade:
        return "none"
    way = "in" if setup.facts.cascade == setup.side.sign else "against"
    return f"under way, {way} the trade's direction"


def _summary(setup: Setup) -> str:
    known = measures(setup)
    funding = f", funding paid {known[Fact.FUNDING]:+.4f}%" if Fact.FUNDING in known else ""
    return (
        f"{_title(setup)}, 4-hour trend {known[Fact.TREND_4H]:+.2f}, "
        f"extension {known[Fact.EXTENSION]:+.2f}, volume {known[Fact.VOLUME_RATIO]:.2f}, "
        f"volatility {known[Fact.VOLATILITY]:.2f}{funding}, cascade {_cascade(setup)}"
    )
