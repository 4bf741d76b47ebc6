"""The day's setups, a position, an escalation and a decision, as every face shows them.

Their fields are the keys of `kestrel status --json`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import case, func
from sqlmodel import col, select

from kestrel.domain.decision import Decision
from kestrel.domain.market import price_text
from kestrel.domain.ruling import Cause, Outcome, Question
from kestrel.domain.setup import Gate, Side
from kestrel.domain.text import amount, counted, one_line, shortened
from kestrel.domain.times import DAY, iso
from kestrel.domain.trade import Position, TradeState
from kestrel.journal.commands import unanswered
from kestrel.journal.database import Database
from kestrel.journal.live_trades import LiveTrade
from kestrel.journal.queries import awaiting_results, decision_field, seq_of
from kestrel.journal.tables import DecisionRow
from kestrel.rules.book import RuleBook


@dataclass(frozen=True, slots=True)
class Funnel:
    """Setups are blocked or asked about, and those asked about are refused or traded."""

    day: str
    setups: int
    blocked: dict[str, int]
    asked: int
    refused: dict[str, int]
    traded: int
    gated: int
    """Approved for a gated bot. Kestrel traded none of them."""

    @property
    def text(self) -> str:
        def part(name: str, counts: dict[str, int]) -> str:
            causes = ", ".join(f"{count} {cause}" for cause, count in counts.items())
            return f"{sum(counts.values())} {name}" + (f" ({causes})" if causes else "")

        stages = part("blocked", self.blocked), f"{self.asked} asked", part("refused", self.refused)
        ends = f"{self.traded} traded" + f", {self.gated} approved for a bot" * bool(self.gated)
        return f"{counted(self.setups, 'setup')}: {', '.join(stages)}, {ends}"


def funnel(database: Database, since: int, until: int | None = None) -> Funnel:
    """Count the setups of a period, which is a day by default.

    An approval is no new setup: where it traded, its escalation counts as that trade.
    """
    outcome, limit, model, approves = map(
        decision_field, ("outcome", "limit", "advice.model", "approves")
    )
    is_bots = (outcome == Outcome.APPROVED) & decision_field("setup.gate").is_not(None)
    keys = case((is_bots, "gated"), else_=outcome), limit, model.is_not(None), approves.is_not(None)
    period = col(DecisionRow.time) >= since, col(DecisionRow.time) < (until or since + DAY)
    rows = select(*keys).add_columns(func.count()).where(*period, outcome.is_not(None))
    blocked, asked, let_go = Counter[str](), Counter[str](), 0
    for ended, by_limit, was_asked, is_approval, count in database.read(rows.group_by(*keys)):
        if is_approval:
            let_go += count * (ended == Outcome.APPROVED)
        else:
            (asked if was_asked else blocked)[by_limit or ended] += count
    total = asked.total()
    let_go = min(let_go, asked[Outcome.ESCALATED])
    asked[Outcome.ESCALATED] -= let_go
    traded, gated = asked.pop(Outcome.APPROVED, 0) + let_go, asked.pop("gated", 0)
    ends = _commonest_first(blocked), total, _commonest_first(asked), traded, gated
    return Funnel(iso(since)[:10], blocked.total() + total, *ends)


def _commonest_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted((+counts).items(), key=lambda item: (-item[1], item[0])))


@dataclass(frozen=True, slots=True)
class GateView:
    strategy: str
    gate: Gate | None
    """None for one that has left signals.yaml with results still awaited."""
    awaited: int
    since: str | None

    @property
    def text(self) -> str:
        name = f"{self.strategy} ({self.gate or 'no longer gated'}) places its own orders"
        waits = f"; {counted(self.awaited, 'result')} awaited, the oldest since {self.since}"
        return name + waits * bool(self.awaited)


def gates(database: Database, book: RuleBook | None) -> list[GateView]:
    listed = {n: s.gate for n, s in (book.signals.strategies if book else {}).items() if s.gate}
    times: dict[str, list[str]] = {name: [] for name in listed}
    for receipt in awaiting_results(database):
        assert receipt.signal
        times.setdefault(receipt.signal.strategy, []).append(iso(receipt.received))
    return [GateView(n, listed.get(n), len(t), min(t, default=None)) for n, t in times.items()]


@dataclass(frozen=True, slots=True)
class PositionView:
    symbol: str
    side: Side
    state: TradeState
    quantity: str
    entry: str
    stop: str | None
    """None while the exchange shows none."""
    target: str | None
    close_by: str | None
    wanted_stop: str | None
    """Where the stop-loss is being moved to, until the exchange shows it there."""
    seq: int | None
    mark: str | None
    pnl: str | None
    r: str | None

    @classmethod
    def of(
        cls, live: LiveTrade, database: Database, marks: Mapping[str, Decimal]
    ) -> "PositionView":
        trade, plan, setup = live.trade, live.trade.plan, live.setup
        mark = None if trade.state.pending else marks.get(plan.symbol)
        pnl = Position.at(trade, mark).profit if mark else None
        risk = abs(setup.entry - setup.stop) * trade.quantity if setup else None
        return cls(
            plan.symbol,
            plan.side,
            trade.state,
            quantity=amount(trade.held),
            entry=amount(trade.entry_price or plan.price),
            stop=amount(trade.placed_stop) if trade.placed_stop else None,
            wanted_stop=amount(trade.stop) if trade.stop != trade.placed_stop else None,
            target=amount(plan.target) if plan.target else None,
            close_by=iso(plan.close_by) if plan.close_by else None,
            seq=seq_of(database, trade.decision_id),
            mark=amount(mark) if mark else None,
            pnl=None if pnl is None else f"{pnl:z.2f}",
            r=f"{pnl / risk:z.2f}" if pnl is not None and risk else None,
        )

    @property
    def text(self) -> str:
        worth = f"mark {self.mark}, PnL {self.pnl} USDT, {self.r} R"
        return (
            f"{self.symbol} {self.side} ({self.state}): {self.quantity} at {self.entry}\n"
            f"{worth if self.mark else 'no mark price yet'}\n"
            f"stop-loss {self.stop_text}, take-profit {self.target or 'none'}"
        )

    @property
    def stop_text(self) -> str:
        if self.stop is None:
            return f"none on the exchange (wanted at {self.wanted_stop})"
        moving = f" (not yet moved to {self.wanted_stop})" if self.wanted_stop else ""
        return self.stop + moving


@dataclass(frozen=True, slots=True)
class Escalation:
    """A setup that waits for the operator's approval."""

    seq: int
    time: str
    expires: str
    symbol: str
    side: Side
    playbook: str
    score: int
    cause: Cause | None
    reason: str
    entry: str
    stop: str
    target: str
    news: list[str]

    @classmethod
    def of(cls, seq: int, decision: Decision, within: int) -> "Escalation":
        setup, advice = decision.setup, decision.advice
        assert advice is not None
        news = [f"{note.source}: {note.text}" for note in decision.notes if note.alarming]
        if advice.cause is Cause.ALARMING_NEWS:
            read = Question(setup, headlines=decision.headlines, reports=advice.reports)
            news += [f"{i.source}: {i.title}" for i in read.alarming_news or decision.headlines]
        since, until = iso(setup.time), iso(setup.time + within)
        what = setup.symbol, setup.side, setup.playbook, setup.score
        reason = advice.ruling.reason if advice.ruling else ""
        prices = setup.entry, setup.stop, setup.target
        entry, stop, target = (price_text(price, decision.instrument) for price in prices)
        return cls(seq, since, until, *what, advice.cause, reason, entry, stop, target, news)

    @property
    def text(self) -> str:
        """One line, with outside text cut short."""
        news = "".join(f" [{shortened(item, 200)}]" for item in self.news[:3])
        return one_line(
            f"Decision {self.seq}: {self.symbol} {self.side} was escalated ({self.cause}), and "
            f"waits until {self.expires}. Entry near {self.entry}, stop-loss {self.stop}, "
            f"take-profit {self.target}. The advisor said PROCEED: "
            f"{shortened(self.reason, 600)}{news}"
        )


def waiting(database: Database, now: int, within: int) -> list[Escalation]:
    """The escalations that can still be approved, oldest first."""
    return [Escalation.of(*row, within) for row in unanswered(database, now - within)]


@dataclass(frozen=True, slots=True)
class DecisionView:
    seq: int
    time: str
    symbol: str
    side: Side
    score: int
    outcome: Outcome
    cause: str | None
    reason: str | None
    lines: tuple[str, ...]
    gate: Gate | None

    @classmethod
    def of(cls, seq: int, decision: Decision) -> "DecisionView":
        setup, advice, verdict = decision.setup, decision.advice, decision.verdict
        cause = decision.limit or (advice.cause if advice else None)
        reason = advice.ruling.reason if advice and advice.ruling else None
        what = iso(setup.time), setup.symbol, setup.side, setup.score, decision.outcome
        return cls(seq, *what, cause, reason, verdict.lines if verdict else (), setup.gate)
