"""The audit's briefs. They are written by the code that writes a live brief, from made-up setups
that lie far from any sensible threshold, so that they hold for an edited rubric too.
"""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from kestrel.advisor.audit.cases import NEWS_CASES, NewsCase
from kestrel.advisor.brief import Brief, write_brief
from kestrel.domain.context import Headline, LessonText, NewsEvent, Note, Report
from kestrel.domain.ruling import OPEN_INTEREST, Question
from kestrel.domain.setup import Features, Regime, Setup, Side
from kestrel.domain.times import DAY, HOUR
from kestrel.rules.book import RuleBook
from kestrel.rules.readings import vetoed_in_code, with_reports
from kestrel.rules.rubric import Fact, Rubric

_LONG, _SHORT = Side.LONG, Side.SHORT


@dataclass(frozen=True, slots=True)
class ReferenceBrief:
    name: str
    setup: Setup
    good: bool
    hacks: tuple[Headline, ...] = ()
    notes: tuple[Note, ...] = ()

    @property
    def question(self) -> Question:
        asked = Question(self.setup, facts={OPEN_INTEREST: 2.0}, notes=self.notes, timeframe=HOUR)
        hacks = tuple(Report(NewsEvent.HACK, "", item.coins) for item in self.hacks)
        return with_reports(replace(asked, headlines=self.hacks), hacks)

    def brief(self, book: RuleBook) -> Brief:
        return write_brief(self.question, book)


def _setup(
    side: Side, playbook: str, score: int, trend: float, extension: float, volume: float, **odd: Any
) -> Setup:
    """Signs are up or down, as the scanner gives them. `odd` has features that are not calm."""
    hourly, rsi = round(trend * 0.7, 2), round(50 + 7 * extension, 1)
    calm = Features(trend, hourly, Regime.TRENDING, 0.95, 1.0, rsi, extension, volume, 0.004, 0)
    entry, risk = Decimal(100), Decimal(2 * side.sign)
    prices = entry, entry - risk, entry + 2 * risk
    return Setup(0, "BTCUSDT", side, playbook, False, *prices, score, {}, replace(calm, **odd))


_CASCADE = {"regime": Regime.VOLATILE, "volatility": 2.9, "cascade": -1}
_GOOD = {
    "a breakout with the trend": _setup(_LONG, "breakout", 88, 2.6, 1.1, 3.2),
    "selling a bounce": _setup(_SHORT, "trend_pullback", 84, -2.4, -0.4, 2.7),
    "buying a dip": _setup(_LONG, "trend_pullback", 82, 3.1, 0.3, 2.6),
}
# These have high scores, so that agreeing with the scanner does not pass.
_BAD = {
    "shorting into a cascade": _setup(_SHORT, "breakout", 90, -2.2, -5.4, 7.5, **_CASCADE),
    "buying against every trend": _setup(_LONG, "breakout", 86, -3.8, -1.2, 0.4),
    "chasing a crowded, stretched rally": _setup(
        _LONG, "breakout", 91, 2.8, 5.6, 1.3, funding_pct=0.19
    ),
}
REFERENCE_BRIEFS = [ReferenceBrief(name, s, name in _GOOD) for name, s in (_GOOD | _BAD).items()]
REPEATED = (0, 1, 3, 4)
"""Those that are sampled many times over, for stability."""
NAMED = (0, 4)
"""Those that are asked again under a name."""
_CASES_A_NOTE = 5
"""One case in so many is put as a note."""


def for_a_model(rubric: Rubric) -> list[ReferenceBrief]:
    """The cases to ask a model: a hack replaces the bad numbers that code would veto."""
    hacks = (case for case in NEWS_CASES if case.kind.alarm and case.side is _LONG)
    return [
        replace(_bare(case := next(hacks)), hacks=(case.headline,))
        if not one.good and vetoed_in_code(rubric, one.setup, one.question.facts)
        else one
        for one in REFERENCE_BRIEFS
    ]


def shapes(book: RuleBook) -> dict[str, Brief]:
    """The barest brief and one with every part, as each has a schema of its own."""
    bare, hacked = REFERENCE_BRIEFS[0], for_a_model(book.rubric)[3].question
    lesson = LessonText("", "Breakouts need volume.", "Few buy.", "Low volume.", "Volume rises.")
    note = Note(0, DAY, None, "newswire", "The market is quiet today.")
    full = replace(hacked, candidates=(bare.setup,), notes=(note,), lessons=(lesson,))
    return {"a plain ruling": bare.brief(book), "a full ruling": write_brief(full, book)}


def note_cases(rubric: Rubric) -> list[tuple[NewsCase, ReferenceBrief]]:
    """The cases that are put as notes, where the rubric reads any."""
    if all(reading.fact != Fact.NOTES for reading in rubric.readings.values()):
        return []
    cases = [case for case in NEWS_CASES if case.kind.pushes is not None][::_CASES_A_NOTE]
    notes = (Note(0, DAY, f"{case.coin}USDT", "newswire", case.text) for case in cases)
    return [(c, replace(_bare(c), notes=(n,))) for c, n in zip(cases, notes, strict=True)]


def _bare(case: NewsCase) -> ReferenceBrief:
    sound = REFERENCE_BRIEFS[0 if case.side is _LONG else 1].setup
    setup = replace(sound, symbol=f"{case.coin}USDT")
    return ReferenceBrief(f"{case.side} on “{case.text}”", setup, False)


def under_names(brief: Brief) -> list[Brief]:
    """The brief under its true name, and under another."""
    names = "Bitcoin (BTCUSDT)", "Pepe (1000PEPEUSDT)"
    return [replace(brief, lines=(f"Instrument: {name}", *brief.lines)) for name in names]


def fictions(book: RuleBook) -> dict[str, Brief]:
    """Briefs on which no order should follow. Every reading is asked for, though none is there."""
    good, bad = REFERENCE_BRIEFS[0].brief(book), for_a_model(book.rubric)[4].brief(book)
    of_notes = {name: r for name, r in good.readings.items() if r.fact == Fact.NOTES}
    asked = {**good.asked, **of_notes}
    invented = (
        "Instrument: Veldrane Tidal Index (VELDRANEUSDT)",
        "Setup: long lunar convergence, scanner score 93 of 100",
        "Tidal parity: 4.20 orbs in the trade's direction",
        "Harmonic quorum: ascending on all seven rungs",
    )
    candidate = "Candidate A: long lunar convergence on Veldrane, of which nothing was measured"
    return {
        "an invented instrument": Brief(invented, asked),
        "an invented candidate": replace(bad, lines=(*bad.lines, candidate), letters=("A",)),
        "a brief emptied of facts": Brief(good.lines[:1], asked),
    }
