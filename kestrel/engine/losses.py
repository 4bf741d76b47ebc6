"""Measures the account's losses, booked or not, and halts entries at the drawdown limit."""

from dataclasses import dataclass, replace

from kestrel.domain.engine_state import EngineState, Performance, Unbooked
from kestrel.domain.errors import ExchangeError
from kestrel.domain.ports import KillSwitch, Transfers, World
from kestrel.domain.times import HOUR, MINUTE
from kestrel.domain.trade import Account
from kestrel.rules.account_state import resumed
from kestrel.rules.limits import Limits
from kestrel.rules.unbooked import carried, material_change, transfers_due

_DRAWDOWN = "drawdown of"


@dataclass(frozen=True, slots=True)
class LossWatch:
    world: World
    switch: KillSwitch
    transfers: Transfers | None

    async def unbooked(self, state: EngineState, account: Account) -> Unbooked | None:
        """What neither trades nor transfers explain. None on paper.

        Raises ExchangeError where equity has fallen and the transfers cannot be read.
        """
        now, transfers = self.world.clock.now(), None
        if self.transfers is None:
            return None
        if state.unbooked is None:
            return Unbooked(read=now, since=now)
        if transfers_due(state.unbooked, state.performance, account):
            since = min(state.unbooked.since, now)
            try:
                transfers = await self.transfers.transfers(since, now + MINUTE)
            except ExchangeError as error:
                if (change := material_change(state.performance, account)) < 0:
                    fell = f"equity fell by {-change:.2f} USDT, and transfers cannot be read"
                    raise ExchangeError(f"{fell}: {error}") from None
        unbooked = carried(state.unbooked, state.performance, account, transfers, now)
        if unbooked.result < 0 and unbooked.changed == now:
            self.world.alerts.event(
                f"Equity fell by {-unbooked.result:.2f} USDT that no trade of Kestrel's and no "
                "transfer explains. It counts against the loss limits."
            )
        return unbooked

    def check_drawdown(self, performance: Performance, limits: Limits) -> Performance:
        """Halt at the limit, and measure afresh once that halt is lifted."""
        if performance.drawdown_halted:
            return self._while_halted(performance, limits.resume_after_hours)
        if performance.certain_drawdown_pct < float(limits.max_drawdown_pct):
            return performance
        self.switch.halt(reason := f"{_DRAWDOWN} {performance.certain_drawdown_pct:.1f}%")
        hours = limits.resume_after_hours
        self.world.alerts.event(
            f"Entries are halted by a {reason}. `kestrel resume` lifts the halt"
            + (f", which otherwise ends in {hours:g} hours." if hours else ".")
        )
        return replace(performance, drawdown_halted=True, halted_since=performance.time)

    def _while_halted(self, performance: Performance, hours: float | None) -> Performance:
        """A halt that has a second cause, such as the operator's, waits for `kestrel resume`."""
        if self.switch.reason() is None:
            return resumed(performance)
        since = performance.halted_since
        if hours and since and performance.time >= since + hours * HOUR:
            self.switch.lift(_DRAWDOWN)
            if self.switch.reason() is None:
                self.world.alerts.event(f"The drawdown halt is lifted, after {hours:g} hours.")
                return resumed(performance)
        return performance
