"""Rests a symbol that the account may not trade, so that no more rulings are spent on it."""

from kestrel.domain.ports import Alerts, Clock
from kestrel.domain.times import HOUR, iso
from kestrel.exchanges.port import Restricted

REST = 6 * HOUR


class Restrictions:
    def __init__(self, clock: Clock, alerts: Alerts) -> None:
        self._clock, self._alerts = clock, alerts
        self._until: dict[str, int] = {}

    @property
    def symbols(self) -> set[str]:
        return set(self._until)

    def rest(self, symbol: str, refusal: Restricted) -> None:
        self._until[symbol] = until = self._clock.now() + REST
        self._alerts.fault(
            f"restricted:{symbol}",
            f"No entries on {symbol} until {iso(until)} or a restart. "
            f"{str(refusal).rstrip('.')}. {refusal.advice}.",
        )

    def expire(self) -> None:
        now = self._clock.now()
        for symbol in [symbol for symbol, until in self._until.items() if until <= now]:
            del self._until[symbol]
            self._alerts.clear(f"restricted:{symbol}")
