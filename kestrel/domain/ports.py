"""The engine's edges. Demo, replay and the daemon differ only in what stands behind these."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol, TypeVar

from kestrel.domain.context import LessonText, News, Note
from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import EngineState, Transfer
from kestrel.domain.facts import FactSource
from kestrel.domain.market import Candles, Deeper, History, Instrument, Quote, Series
from kestrel.domain.ruling import Advice, Question
from kestrel.domain.setup import Setup
from kestrel.domain.trade import Account, Adjustment, Exit, Tally, Trade

Book_contra = TypeVar("Book_contra", contravariant=True)


@dataclass(frozen=True, slots=True)
class Listing:
    """A USDT perpetual that is trading."""

    instrument: Instrument
    listed: int | None = None
    delists: int | None = None
    """When the exchange has said that it will end."""
    crypto: bool = True
    """False for a perpetual on a stock, a fund, a commodity or a currency."""


@dataclass(frozen=True, slots=True)
class Activity:
    turnover: Decimal
    """USDT traded in 24 hours."""
    spread_pct: Decimal | None


class MarketSource(Protocol):
    """Symbols are Kestrel's names, such as BTCUSDT. Every method may raise ExchangeError."""

    @property
    def page_size(self) -> int:
        """The most candles that one request gives."""

    async def server_time(self) -> int:
        """The exchange's time. Never queues behind candle requests."""

    async def listings(self) -> Mapping[str, Listing]:
        """Read afresh from the exchange."""

    async def activity(self) -> Mapping[str, Activity]: ...

    async def candles(self, symbol: str, timeframe: int, since: int, count: int) -> Candles:
        """One page, of those that open from `since` on. The last may be unfinished."""

    async def funding(self, symbol: str, since: int) -> Series:
        """The settlements from `since` on, oldest first, at whole minutes."""

    async def open_interest(self, symbol: str, since: int) -> Series:
        """Hourly, from `since` on, in any one unit."""

    async def long_short_ratio(self, symbol: str, since: int, top: bool) -> Series:
        """Hourly, of all accounts or of the `top` traders' positions. Empty where it has none."""

    async def taker_volume(self, symbol: str, since: int) -> tuple[Series, Series]:
        """Bought and sold in each hour, by its start. Empty where the exchange has none."""

    async def quote(self, symbol: str) -> Quote:
        """The live price. Never queues behind candle requests."""

    async def aclose(self) -> None: ...


class Clock(Protocol):
    def now(self) -> int: ...


class Market(Protocol):
    """Methods that ask an exchange raise ExchangeError when it gives no usable answer."""

    @property
    def timeframe(self) -> int: ...

    async def advance(
        self, close: int, window: int, also: Collection[str], deeper: Deeper | None = None
    ) -> None:
        """Have `window` candles up to `close`, for the universe and for the symbols in `also`."""

    def universe(self) -> Sequence[History]:
        """What to scan. The same object for as long as its candles have not changed."""

    def history(self, symbol: str) -> History | None:
        """A recorded market's may run past the clock: read it with `Candles.closed_by`."""

    async def load(self, symbol: str) -> History | None:
        """The candles of any contract that may be traded, in the universe or not, else None."""

    def expects_funding(self, symbol: str) -> bool:
        """Whether a setup with no funding rate lacks one. A new listing, or a folder, has none."""

    def instrument(self, symbol: str) -> Instrument: ...

    async def quote(self, symbol: str) -> Quote: ...

    async def facts(self, symbol: str, close: int) -> Mapping[str, float]:
        """The facts that were known by `close`, by name. Never raises."""


class SetupSource(Protocol[Book_contra]):
    def setups(self, universe: Sequence[History], book: Book_contra, close: int) -> Sequence[Setup]:
        """The setups of one close, best first. Closes never go backwards."""


class Advisor(Protocol[Book_contra]):
    async def rule(self, question: Question, book: Book_contra) -> Advice:
        """A failure comes back as advice with a cause, never as a ruling."""


class Broker(Protocol):
    """Owns every trade that is not final, and saves each change of one to its TradeStore."""

    async def account(self) -> Account:
        """Raises ExchangeError rather than guess. Includes an entry as soon as it was sent."""

    async def enter(self, trade: Trade) -> Trade:
        """Send a stored intent, at most once, and protect its fill. Faults end in a state."""

    async def reconcile(self) -> None:
        """Settle unknown orders, repair stops, book exits and close what is past its time."""

    async def close(self, symbol: str, why: Exit, decision_id: str | None = None) -> None:
        """Store that the position, or that decision's, is to be closed, and begin on it."""

    async def await_exits(self, symbols: Collection[str] | None = None) -> None:
        """Wait until the positions on their way out are booked, and their symbols are free."""

    def adjust(self, trade: Trade, move: Adjustment) -> None:
        """Store the move and begin on it, unless the trade as it now stands does not allow it."""


class Transfers(Protocol):
    async def transfers(self, since: int, until: int) -> Sequence[Transfer]:
        """Every transfer that the exchange lists. Raises ExchangeError rather than omit one."""


class TradeStore(Protocol):
    """Answers from memory and never raises, so that no exit waits for the journal."""

    def live_trades(self) -> Sequence[Trade]:
        """The trades that are not final. A broker reads them once, at start."""

    def provisional_trades(self) -> Sequence[Trade]:
        """The recent ones whose end the exchange's fills may yet correct."""

    def tally(self) -> Tally: ...

    def save_trade(self, trade: Trade) -> None:
        """Publishes the trade's decision when its entry is first known filled or rejected."""

    def save(self) -> bool:
        """Whether all that was saved is on the disk."""


class DecisionStore(TradeStore, Protocol):
    def engine_state(self) -> EngineState: ...

    def save_state(self, engine_state: EngineState) -> None: ...

    def record(self, decision: Decision, engine_state: EngineState) -> None:
        """Store a decision that sends no order."""

    async def save_intent(
        self, decision: Decision, engine_state: EngineState, intent: Trade
    ) -> None:
        """Store an approval with its intent. Raises JournalError unless both are on disk."""


class KillSwitch(Protocol):
    def reason(self) -> str | None:
        """Why entries are halted, or None. Where it cannot tell, they are halted."""

    def halt(self, reason: str) -> None: ...

    def lift(self, cause: str) -> None:
        """Lift a halt of Kestrel's own, if each of its reasons begins with `cause`."""


class Notes(Protocol):
    def active(self, symbol: str, time: int) -> Sequence[Note]:
        """The symbol's and the market's notes that were received by `time` and still hold."""


class Lessons(Protocol):
    def pick(self, setup: Setup) -> Sequence[LessonText]:
        """The lessons for a setup's brief, from those learned by its time."""


class Alerts(Protocol):
    """Sends messages to the operator. Never blocks and never raises."""

    def fault(self, key: str, message: str) -> None:
        """Tell the operator once; the same key stays quiet until it is cleared."""

    def clear(self, key: str) -> None: ...

    def event(self, message: str) -> None:
        """Tell the operator of something that happened once, such as a fill."""


@dataclass(frozen=True, slots=True, kw_only=True)
class World:
    """What a run can see, and whom it tells: live, recorded or made up."""

    clock: Clock
    market: Market
    notes: Notes
    facts: FactSource
    news: News
    alerts: Alerts
