"""The engine of `kestrel replay --alone`: no advisor, threshold, flinch or account limit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kestrel.domain.decision import Decision, Verdict
from kestrel.domain.ruling import NO_ADVISOR, Action, Advice, Outcome, Ruling
from kestrel.domain.setup import Setup
from kestrel.domain.times import HOUR
from kestrel.domain.trade import Account
from kestrel.engine.cycle import Cycle, Engine
from kestrel.rules.account_state import track
from kestrel.rules.book import RuleBook
from kestrel.rules.sizing import plan_alone

_UNASKED = Advice(NO_ADVISOR, Ruling(Action.PROCEED, "Traded alone: no advisor was asked.", 0, 1.0))
_YES = Verdict(Outcome.APPROVED, threshold=0, consecutive_veto=0)


class AloneEngine(Engine):
    """Enters every setup whose symbol is free, sized by its risk."""

    async def cycle(self, close: int, book: RuleBook) -> list[Decision]:
        """No limit watches the account, so it is read only for the hourly curve and for sizing."""
        same_hour = close // HOUR == self._engine_state.performance.time // HOUR
        if same_hour and not self._new_setups(close, book):
            return []
        return await super().cycle(close, book)

    async def _run(self, cycle: Cycle, setups: Sequence[Setup], account: Account) -> list[Decision]:
        for setup in setups:
            yes = Decision(setup, _YES.outcome, cycle.book.hash, advice=_UNASKED, verdict=_YES)
            if setup.gate:  # Alone, it makes its bot's trades.
                self._advise(cycle, yes, 0)
            elif any(trade.plan.symbol == setup.symbol for trade in self.journal.live_trades()):
                self._block(cycle, setup, "symbol_held")
            else:
                await self._carry_out(cycle, yes, _YES)
        return cycle.decisions

    async def _size(self, decision: Decision, verdict: Verdict, cycle: Cycle) -> Decision:
        market, setup = self.world.market, decision.setup
        equity = self._engine_state.performance.equity
        quote, instrument = await market.quote(setup.symbol), market.instrument(setup.symbol)
        plan = plan_alone(cycle.book.limits, setup, equity, quote, instrument)
        if isinstance(plan, str):
            return replace(decision, outcome=Outcome.BLOCKED, limit=plan)
        return replace(decision, plan=plan)

    async def _track_losses(self, account: Account, close: int, book: RuleBook, **new: Any) -> None:
        performance = track(self._engine_state.performance, account, close)
        self._engine_state = replace(self._engine_state, performance=performance, **new)
