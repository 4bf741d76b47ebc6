"""One cycle: setups, limits, advisor, rules, sizing, limits again, journal, broker.

The engine does not know its mode. It only opens positions: exits belong to the broker, so that none
waits for a model. Whatever goes wrong on the way to an entry ends in no entry.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from kestrel.domain.decision import AccountState, Decision, Verdict
from kestrel.domain.errors import ExchangeError, JournalError
from kestrel.domain.market import Instrument
from kestrel.domain.ports import (
    Advisor,
    Broker,
    DecisionStore,
    KillSwitch,
    Lessons,
    SetupSource,
    Transfers,
    World,
)
from kestrel.domain.ruling import CANDIDATE_LETTERS, Advice, Cause, Outcome, Question, Usage
from kestrel.domain.setup import Setup
from kestrel.domain.times import MINUTE, SECOND
from kestrel.domain.trade import ZERO, Account, Trade, TradeState
from kestrel.engine.losses import LossWatch
from kestrel.rules.account_state import account_state_for, opened_by, refusal_key, track
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import judge_setup, within_reach
from kestrel.rules.limits import is_stale
from kestrel.rules.rubric import Fact
from kestrel.rules.sizing import plan_order, screen
from kestrel.rules.threshold import REFUSALS, next_streak
from kestrel.scanner.counter_signal import MIRROR_SUFFIX, origin
from kestrel.scanner.plan import unsound

_COOLS_DOWN = REFUSALS | {Outcome.SWITCHED, Outcome.ABSTAINED, Outcome.ESCALATED}
_ROOM = {"max_positions", "max_positions_per_side", "total_risk", "margin"}
_ROOM |= {"gross_exposure", "net_exposure"}
_SEND_WITHIN = 30 * SECOND
"""From sizing to sending. A host that was suspended in between sends nothing."""


@dataclass(slots=True)
class Cycle:
    book: RuleBook
    streak: int
    """What sets the threshold: a reset counts at once, refusals from the next cycle."""
    close: int
    is_taken_back: Callable[[Setup], bool] = lambda setup: False
    escalated: int | None = None
    """The time of the escalation that is being approved, whose own cooldown does not count."""
    deadline: Callable[[Setup], int | None] = lambda setup: None
    """The time after which a signal is too old to be entered."""
    await_closes: Callable[[], Awaitable[None]] | None = None
    """Waits for the closes that were sent along with these signals, which make room for them."""
    may_ask: Callable[[Setup], bool] = lambda setup: True
    alarmed: set[str] = field(default_factory=set)
    """The symbols with an alarm in a headline that came after their ruling began."""
    contenders: dict[str, Setup] = field(default_factory=dict)
    """Each symbol's best setup, best first."""
    waiting: dict[str, Setup] = field(default_factory=dict)
    """The contenders that no limit blocks and that have no decision yet."""
    facts: dict[str, dict[str, float]] = field(default_factory=dict)
    """By symbol, those that were read for a veto. The ruling goes by the same."""
    answers: dict[str, asyncio.Task[tuple[Question, Advice]]] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)


def _has_failed(answer: asyncio.Task[tuple[Question, Advice]]) -> bool:
    return answer.cancelled() or answer.exception() is not None


@dataclass(kw_only=True)
class Engine:
    world: World
    advisor: Advisor[RuleBook]
    broker: Broker
    journal: DecisionStore
    switch: KillSwitch
    lessons: Lessons
    source: SetupSource[RuleBook]
    transfers: Transfers | None = None
    """None on paper."""
    ordering: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held from storing an intent until the broker has answered: take it before cancelling."""

    def __post_init__(self) -> None:
        self._engine_state = self.journal.engine_state()
        self._losses = LossWatch(self.world, self.switch, self.transfers)
        # Signals are ruled on beside the cycle and each other. Each reads the account and acts on
        # it alone, or two entries could both take the last of a limit.
        self._account_turn = asyncio.Lock()

    async def cycle(self, close: int, book: RuleBook) -> list[Decision]:
        """Decide on the setups of one candle close, once.

        Raises ExchangeError where the account cannot be read; the cycle may then be tried again.
        """
        if close <= self._engine_state.last_cycle:
            return []
        async with self._account_turn:
            account = await self.broker.account()
            await self._track_losses(account, close, book, last_cycle=close)
        self.journal.save_state(self._engine_state)
        if not (setups := self._new_setups(close, book)):
            return []
        cycle = Cycle(book, self._engine_state.consecutive_veto, close)
        sound = []
        for setup in setups:
            if what := unsound(setup):
                self._block(cycle, setup, "bad_stop" if what == "stop-loss" else "bad_target")
            else:
                sound.append(setup)
        return await self._run(cycle, sound, account)

    def _new_setups(self, close: int, book: RuleBook) -> Sequence[Setup]:
        setups = self.source.setups(self.world.market.universe(), book, close)
        return setups and [setup for setup in setups if not self._repeats_position(setup, book)]

    def _repeats_position(self, setup: Setup, book: RuleBook) -> bool:
        """With `quiet_bars` at 0, a playbook fires at every bar while it has no position."""
        name, playbooks = origin(setup), book.playbooks
        if name not in playbooks.custom or playbooks.quiet_bars_of(playbooks.custom[name]):
            return False
        held = [trade for trade in self.journal.live_trades() if trade.plan.symbol == setup.symbol]
        return any(opened_by(own, trade) for trade in held for own in (name, name + MIRROR_SUFFIX))

    async def rule_on(
        self, setups: Sequence[Setup], book: RuleBook, close: int, **terms: Any
    ) -> list[Decision]:
        """Decide on outside signals' setups, best first, at any time from `close` on.

        `terms` are fields of `Cycle`. Raises ExchangeError, with none decided, where the account
        cannot be read.
        """
        cycle = Cycle(book, self._engine_state.consecutive_veto, close, **terms)
        async with self._account_turn:
            account = await self._present_account(close, book)
        if cycle.await_closes and any(self._limit(cycle, s, account) in _ROOM for s in setups):
            await cycle.await_closes()
            async with self._account_turn:
                account = await self._present_account(close, book)
        return await self._run(cycle, setups, account)

    def count_reported(self, decision: Decision, lost: bool) -> None:
        """Move a gated strategy's losing streak, which F-072 reads in place of the account's."""
        if decision.outcome is Outcome.APPROVED:
            name, state = decision.setup.playbook, self._engine_state
            streak = {name: self._losing_streak(decision.setup) + 1 if lost else 0}
            self._engine_state = replace(state, losing_streaks={**state.losing_streaks, **streak})
            self.journal.save_state(self._engine_state)

    def _losing_streak(self, setup: Setup) -> int:
        if setup.gate:
            return self._engine_state.losing_streaks.get(setup.playbook, 0)
        return self.journal.tally().losing_streak

    async def approve(
        self,
        escalated: Decision,
        seq: int,
        time: int,
        book: RuleBook,
        close: int,
        is_taken_back: Callable[[Setup], bool],
    ) -> Decision:
        """Take an escalated yes on at `time`, through the rules and limits as they are now.

        The streak stays as it is: it counts the advisor's answers, and this is none.
        """
        assert escalated.advice is not None
        setup = replace(escalated.setup, time=time)
        # The samples were paid for once.
        advice = replace(escalated.advice, cause=None, usage=Usage())
        streak = self._engine_state.consecutive_veto
        cycle = Cycle(book, streak, close, is_taken_back, escalated.setup.time)
        await self._read_late_news(cycle, setup, escalated.setup.time)
        async with self._account_turn:
            verdict = judge_setup(book, advice, setup, streak, self._losing_streak(setup))
            decision = replace(escalated, setup=setup, advice=advice, verdict=verdict, approves=seq)
            decision = replace(
                decision, outcome=verdict.outcome, rules_hash=book.hash, switched_from=None
            )
            return await self._carry_out(cycle, decision, verdict)

    async def _run(self, cycle: Cycle, setups: Sequence[Setup], account: Account) -> list[Decision]:
        self._screen(cycle, setups, account)
        await self._require_facts(cycle)
        try:
            await self._rule(cycle)
        finally:
            if left := [a for a in cycle.answers.values() if a.cancel() or _has_failed(a)]:
                await asyncio.gather(*left, return_exceptions=True)
        return cycle.decisions

    async def _present_account(self, close: int, book: RuleBook) -> Account:
        """A slow ruling may outlast its candle, and must not turn the day of the losses back."""
        account = await self.broker.account()
        await self._track_losses(account, max(close, self._engine_state.performance.time), book)
        return account

    async def _track_losses(self, account: Account, close: int, book: RuleBook, **new: Any) -> None:
        """`new` has other fields of the engine's state to set."""
        unbooked = await self._losses.unbooked(self._engine_state, account)
        before, now = self._engine_state.performance, self.world.clock.now()
        performance = track(before, account, close, unbooked, now)
        performance = self._losses.check_drawdown(performance, book.limits)
        self._engine_state = replace(
            self._engine_state, performance=performance, unbooked=unbooked, **new
        )

    def _screen(self, cycle: Cycle, setups: Sequence[Setup], account: Account) -> None:
        """Block what needs no call, on the cycle's opening state."""
        for setup in setups:
            if cycle.contenders.setdefault(setup.symbol, setup) is not setup:
                self._block(cycle, setup, "outranked")
            elif limit := self._limit(cycle, setup, account):
                self._block(cycle, setup, limit)
            elif not within_reach(cycle.book, setup.score, cycle.streak):
                self._block(cycle, setup, "out_of_reach")
            else:
                cycle.waiting[setup.symbol] = setup

    async def _require_facts(self, cycle: Cycle) -> None:
        """Block each setup on which a veto cannot be judged."""

        def needs(setup: Setup) -> set[str]:
            names = cycle.book.rubric.needed_facts(setup.playbook, setup.counter_signal)
            if setup.facts.funding_pct is None and self.world.market.expects_funding(setup.symbol):
                return names
            return names - {Fact.FUNDING}  # It comes with the setup, and not with the facts.

        if setups := list(filter(needs, cycle.waiting.values())):
            found = await asyncio.gather(*map(self._facts, setups))
            for setup, facts in zip(setups, found, strict=True):
                cycle.facts[setup.symbol] = facts
                if needs(setup) - facts.keys():
                    self._block(cycle, cycle.waiting.pop(setup.symbol), "unknown_fact")

    async def _facts(self, setup: Setup) -> dict[str, float]:
        facts = await self.world.market.facts(setup.symbol, setup.time)
        return {**facts, **self.world.facts.known(setup.symbol, setup.time)}

    def _limit(self, cycle: Cycle, setup: Setup, account: Account) -> str | None:
        if setup.gate:  # The account's limits are the bot's affair.
            return self._halted()
        return screen(cycle.book.limits, setup, self._standing(setup, account), self._terms(setup))

    async def _rule(self, cycle: Cycle) -> None:
        """Fetch rulings together, and apply them in rank order."""
        most = cycle.book.limits.max_rulings_per_cycle
        best = list(filter(cycle.may_ask, list(cycle.waiting.values())[:most]))
        for setup in best:
            self._start_asking(cycle, setup)
        for setup in best:
            if setup.symbol not in cycle.waiting:
                continue
            decision = await self._decide(cycle, setup, switched_from=None)
            if decision.outcome is Outcome.SWITCHED and decision.switch_to in cycle.waiting:
                target = cycle.waiting[decision.switch_to]
                self._start_asking(cycle, target)
                await self._decide(cycle, target, switched_from=setup.id)
        for setup in cycle.waiting.values():
            self._block(cycle, setup, "cycle_cap")

    def _start_asking(self, cycle: Cycle, setup: Setup) -> None:
        if setup.symbol not in cycle.answers:
            cycle.answers[setup.symbol] = asyncio.create_task(self._ask(cycle, setup))

    async def _ask(self, cycle: Cycle, setup: Setup) -> tuple[Question, Advice]:
        question = await self.question(
            setup, cycle.contenders.values(), cycle.facts.get(setup.symbol)
        )
        advice = await self.advisor.rule(question, cycle.book)
        late = is_stale(cycle.book.limits, setup.time, self.world.clock.now())
        if late and advice.ruling is not None:
            advice = replace(advice, ruling=None, agreement=None, cause=Cause.STALE)
        return question, advice

    async def question(
        self, setup: Setup, contenders: Iterable[Setup], facts: dict[str, float] | None = None
    ) -> Question:
        """`contenders` are each symbol's best setup of the cycle, best first."""
        # Blocked setups are candidates too, or the brief would change with the risk rules.
        others = [other for other in contenders if other.symbol != setup.symbol]
        world, symbol, time = self.world, setup.symbol, setup.time
        # Only what is stored is read, so no outside source can hold up a ruling.
        return Question(
            setup,
            tuple(others[: len(CANDIDATE_LETTERS)]),
            facts or await self._facts(setup),
            tuple(world.notes.active(symbol, time)),
            tuple(self.lessons.pick(setup)),
            universe=tuple(history.symbol for history in world.market.universe()),
            event=world.facts.next_event(time),
            headlines=tuple(world.news.ranked(symbol, time)),
            coin_names=world.news.coin_names(),
            timeframe=world.market.timeframe,
        )

    async def _decide(self, cycle: Cycle, setup: Setup, switched_from: str | None) -> Decision:
        del cycle.waiting[setup.symbol]
        question, advice = await cycle.answers[setup.symbol]
        losses = self._losing_streak(setup)
        cycle.streak = min(cycle.streak, self._engine_state.consecutive_veto)
        verdict = judge_setup(cycle.book, advice, setup, cycle.streak, losses)
        self._count(cycle, setup, verdict)
        symbols = (candidate.symbol for candidate in question.candidates)
        decision = Decision(
            setup,
            verdict.outcome,
            cycle.book.hash,
            advice=advice,
            verdict=verdict,
            candidates=dict(zip(CANDIDATE_LETTERS, symbols, strict=False)),
            switched_from=switched_from,
            facts=question.facts,
            notes=question.notes,
            lessons=question.lessons,
            headlines=question.headlines,
            event=question.event,
        )
        if verdict.outcome is Outcome.APPROVED:
            await self._read_late_news(cycle, setup, setup.time)
        if setup.gate:
            return self._advise(cycle, decision, losses)
        if verdict.outcome is Outcome.ESCALATED:
            # The operator is shown its prices on the tick.
            decision = replace(decision, instrument=self._terms(setup))
        async with self._account_turn if verdict.outcome is Outcome.APPROVED else nullcontext():
            return await self._carry_out(cycle, decision, verdict)

    async def _read_late_news(self, cycle: Cycle, setup: Setup, since: int) -> None:
        """Have the headlines read that came while the model or the operator thought."""
        news, now = self.world.news, self.world.clock.now()
        if now > since and (late := news.urgent(setup.symbol, since, now)):
            asked = Question(setup, headlines=tuple(late), coin_names=news.coin_names(), held=True)
            advice = await self.advisor.rule(asked, cycle.book)
            if replace(asked, reports=advice.reports).alarming_news:
                cycle.alarmed.add(setup.symbol)

    def _advise(self, cycle: Cycle, decision: Decision, losses: int) -> Decision:
        """Record a ruling for a gated bot. Nothing is sized or sent."""
        standing = AccountState(self.world.clock.now(), ZERO, ZERO, losing_streak=losses)
        decision = replace(decision, standing=standing)
        limit = self._halted() or self._overtaken(cycle, decision)
        if limit and decision.outcome is Outcome.APPROVED:
            decision = replace(decision, outcome=Outcome.BLOCKED, limit=limit)
        self.journal.record(decision, self._engine_state)
        cycle.decisions.append(decision)
        return decision

    def _halted(self) -> str | None:
        return None if self.switch.reason() is None else "halted"

    async def _carry_out(self, cycle: Cycle, decision: Decision, verdict: Verdict) -> Decision:
        setup, sized = decision.setup, await self._size(decision, verdict, cycle)
        if cycle.await_closes and sized.limit in _ROOM:
            await cycle.await_closes()
            sized = await self._size(decision, verdict, cycle)
        decision = sized
        if decision.plan is None:
            self.journal.record(decision, self._engine_state)
        else:
            send_by = self.world.clock.now() + _SEND_WITHIN
            send_by = min(send_by, cycle.deadline(setup) or send_by)
            intent = Trade(decision.id, setup.time, decision.plan, send_by=send_by)
            decision = await self._enter(decision, intent)
        cycle.decisions.append(decision)
        return decision

    def _count(self, cycle: Cycle, setup: Setup, verdict: Verdict) -> None:
        """Move the streak, and start the cooldown that keeps a no from being asked again."""
        if verdict.outcome is Outcome.APPROVED:
            cycle.streak = 0
        since = setup.time - cycle.book.limits.refusal_cooldown_minutes * MINUTE
        refusals = {key: time for key, time in self._engine_state.refusals.items() if time > since}
        if verdict.outcome in _COOLS_DOWN:
            refusals[refusal_key(setup)] = setup.time
        streak = next_streak(self._engine_state.consecutive_veto, verdict.outcome)
        self._engine_state = replace(self._engine_state, consecutive_veto=streak, refusals=refusals)

    async def _size(self, decision: Decision, verdict: Verdict, cycle: Cycle) -> Decision:
        """Check the limits again, on the account and the price as they are now."""
        if verdict.outcome is not Outcome.APPROVED:
            return decision
        setup, book = decision.setup, cycle.book
        try:
            instrument = self.world.market.instrument(setup.symbol)
            quote = await self.world.market.quote(setup.symbol)
            # A position may have lost while the model thought.
            account = await self._present_account(cycle.close, book)
        except ExchangeError:
            return replace(decision, outcome=Outcome.BLOCKED, limit="venue_unavailable")
        if limit := self._overtaken(cycle, decision):
            return replace(decision, outcome=Outcome.BLOCKED, limit=limit)
        standing = self._standing(setup, account)
        if standing.last_refusal == cycle.escalated:
            standing = replace(standing, last_refusal=None)
        sized = partial(replace, decision, standing=standing, quote=quote, instrument=instrument)
        plan = plan_order(book.limits, setup, verdict.flinch, standing, quote, instrument)
        if isinstance(plan, str):
            return sized(outcome=Outcome.BLOCKED, limit=plan)
        return sized(plan=plan)

    def _overtaken(self, cycle: Cycle, decision: Decision) -> str | None:
        """The limit for what has happened while the model thought."""
        setup, now = decision.setup, self.world.clock.now()
        if cycle.is_taken_back(setup):
            return "signal_closed"
        if now > (cycle.deadline(setup) or now):
            return "signal_stale"
        notes = self.world.notes.active(setup.symbol, now)
        new = (note for note in notes if note.received > (cycle.escalated or setup.time))
        alarm = setup.symbol in cycle.alarmed or any(note.alarming for note in new)
        return "new_alarm" if alarm else None

    async def _enter(self, decision: Decision, intent: Trade) -> Decision:
        async with self.ordering:
            try:
                await self.journal.save_intent(decision, self._engine_state, intent)
            except JournalError as error:
                trade = intent.rejected(f"not sent, as the intent could not be stored: {error}")
                self.journal.save_trade(trade)
            else:
                trade = await self.broker.enter(intent)
        if trade.state is TradeState.REJECTED:
            return replace(decision, outcome=Outcome.ORDER_FAILED)
        return decision

    def _block(self, cycle: Cycle, setup: Setup, limit: str) -> None:
        decision = Decision(setup, Outcome.BLOCKED, cycle.book.hash, limit)
        self.journal.record(decision, self._engine_state)
        cycle.decisions.append(decision)

    def _terms(self, setup: Setup) -> Instrument | None:
        try:
            return self.world.market.instrument(setup.symbol)
        except ExchangeError:
            return None

    def _standing(self, setup: Setup, account: Account) -> AccountState:
        halted = self.switch.reason() is not None
        return account_state_for(setup, account, self._engine_state, halted, self.world.clock.now())
