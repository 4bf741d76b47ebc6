"""What may be spent on models. The most that a call could cost is booked before it is made, and
put right afterwards; so a crash can only overstate the bill.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple, Protocol

from kestrel.advisor.prompt import Prompt
from kestrel.advisor.reply import NoSampleError
from kestrel.advisor.settings import BudgetSettings, ModelSettings
from kestrel.domain.errors import JournalError
from kestrel.domain.ruling import Cause, Usage

_BYTES_A_TOKEN = 3
_LOCK_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)


class Spending(Protocol):
    def book(self, period: int, usage: Usage, fits: Callable[[Usage], bool]) -> bool:
        """Add `usage` if the new total `fits`, as one step. May raise JournalError."""


class RunSpending:
    """Spending kept in memory, for a budget that lasts as long as the process."""

    def __init__(self) -> None:
        self._total = Usage()

    def book(self, period: int, usage: Usage, fits: Callable[[Usage], bool]) -> bool:
        if booked := fits(self._total + usage):
            self._total += usage
        return booked


class Reservation(NamedTuple):
    period: int
    usage: Usage


def priced(model: ModelSettings, usage: Usage) -> Usage:
    """Cached input is priced like any other: which call meets a warm cache is a matter of luck."""
    input_price, output_price = model.prices or (Decimal(0), Decimal(0))
    millionths = usage.input_tokens * input_price + usage.output_tokens * output_price
    return Usage(usage.calls, usage.input_tokens, usage.output_tokens, millionths / 1_000_000)


def worst_case(model: ModelSettings, prompt: Prompt) -> Usage:
    sent = prompt.system + prompt.user + json.dumps(prompt.schema, separators=(",", ":"))
    return priced(model, Usage(1, len(sent.encode()) // _BYTES_A_TOKEN, model.max_tokens))


def exceeded(limits: BudgetSettings, total: Usage, share: Decimal = Decimal(1)) -> str | None:
    """The first limit that `total` is over, in words."""
    if total.calls > limits.calls * share:
        return f"{limits.calls:,} calls"
    if total.tokens > limits.tokens * share:
        return f"{limits.tokens:,} tokens"
    if limits.cost is not None and total.cost > limits.cost * share:
        return f"{limits.cost:f} in money"
    return None


class Budget:
    def __init__(
        self,
        limits: BudgetSettings,
        spending: Spending,
        period: Callable[[], int],
        spare_share: Decimal = Decimal(1),
    ) -> None:
        """Spare calls stop at `spare_share` of a limit, and leave the rest to rulings."""
        self.spent = Usage()
        """By this process, in calls that are over."""
        self._limits, self._spending, self._period = limits, spending, period
        self._spare_share = spare_share
        self._open = 0
        self._settled = asyncio.Event()
        self._corrections: dict[int, Usage] = {}

    async def reserve(self, usage: Usage, spare: bool = False) -> Reservation:
        share, pauses = self._spare_share if spare else Decimal(1), iter(_LOCK_PAUSES)
        over: str | None = None

        def fits(total: Usage) -> bool:
            nonlocal over
            over = exceeded(self._limits, total, share)
            return over is None

        while True:
            period = self._period()
            try:
                self._correct()
                if self._spending.book(period, usage, fits):
                    self._open += 1
                    return Reservation(period, usage)
            except JournalError as error:
                if (pause := next(pauses, None)) is None:
                    detail = f"the call could not be booked: {error}"
                    raise NoSampleError(Cause.BUDGET, detail) from None
                await asyncio.sleep(pause)
                continue
            if not self._open:
                left = "is kept for rulings from here on" if share < 1 else "is spent"
                raise NoSampleError(Cause.BUDGET, f"the budget of {over} {left}")
            # Calls under way will give back most of what they reserved.
            self._settled.clear()
            await self._settled.wait()

    def settle(self, reservation: Reservation, used: Usage) -> None:
        """Book a call's real cost. If the ledger refuses, it is booked with the next call."""
        self.spent += used
        self._open -= 1
        self._settled.set()
        owed = self._corrections.get(reservation.period, Usage())
        self._corrections[reservation.period] = owed + used - reservation.usage
        with suppress(JournalError):
            self._correct()

    def _correct(self) -> None:
        for period, correction in list(self._corrections.items()):
            if correction != Usage():
                self._spending.book(period, correction, lambda _: True)
            del self._corrections[period]
