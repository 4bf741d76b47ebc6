"""What the rules make of a ruling, and the record of all that happened to one setup."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from kestrel.domain.context import Headline, LessonText, Note
from kestrel.domain.facts import Event
from kestrel.domain.market import Instrument, Quote
from kestrel.domain.ruling import Advice, Outcome
from kestrel.domain.setup import Setup
from kestrel.domain.trade import ZERO, OrderPlan


@dataclass(frozen=True, slots=True)
class Flinch:
    """The one-way ratchet: it cannot hold a value that would loosen a stop or raise a size."""

    risk_words: tuple[str, ...] = ()
    stop_tighten_pct: Decimal = ZERO
    position_scale: Decimal = Decimal(1)

    def __post_init__(self) -> None:
        if not (0 <= self.stop_tighten_pct < 100 and 0 < self.position_scale <= 1):
            raise ValueError("a flinch can only tighten a stop and shrink a position")

    def tighten(self, entry: Decimal, stop: Decimal) -> Decimal:
        return entry - (entry - stop) * (1 - self.stop_tighten_pct / 100)


@dataclass(frozen=True, slots=True)
class Verdict:
    """A ruling after the confidence gate, F-229/F-230 and F-072, before sizing and limits."""

    outcome: Outcome
    threshold: int
    consecutive_veto: int
    """The streak that set the threshold."""
    flinch: Flinch = Flinch()
    lines: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class AccountState:
    """The account as the limits see it for one setup. Stored, so that sizing can be redone."""

    time: int
    equity: Decimal
    available: Decimal
    halted: bool = False
    daily_loss_pct: float = 0.0
    drawdown_pct: float = 0.0
    drawdown_halted: bool = False
    losing_streak: int = 0
    positions: int = 0
    same_side: int = 0
    symbol_held: bool = False
    symbol_unavailable: bool = False
    open_risk: Decimal = ZERO
    gross_notional: Decimal = ZERO
    net_notional: Decimal = ZERO
    """Positive where the book already leans the setup's way."""
    last_refusal: int | None = None
    last_loss: int | None = None
    same_playbook: int = 0


@dataclass(frozen=True, slots=True)
class Decision:
    """The end of one setup's way. It is public only where the advisor was asked."""

    setup: Setup
    outcome: Outcome
    rules_hash: str
    limit: str | None = None
    """The name of what blocked it."""
    advice: Advice | None = None
    verdict: Verdict | None = None
    candidates: Mapping[str, str] = field(default_factory=dict)
    """The symbol behind each letter of the brief. A cycle has one contender a symbol."""
    switched_from: str | None = None
    """The id of the setup whose SWITCH led here."""
    notes: tuple[Note, ...] = ()
    lessons: tuple[LessonText, ...] = ()
    standing: AccountState | None = None
    quote: Quote | None = None
    instrument: Instrument | None = None
    plan: OrderPlan | None = None
    facts: Mapping[str, float] = field(default_factory=dict)
    """Those of its question."""
    headlines: tuple[Headline, ...] = ()
    event: Event | None = None
    approves: int | None = None
    """The seq of the escalated record that the operator let go on. `setup.time` is then the moment
    of that approval, from which the feed's delay runs."""
    corrects: int | None = None
    """The record that said its order had failed, before the entry filled after all."""

    @property
    def id(self) -> str:
        return self.setup.id

    @property
    def switch_to(self) -> str | None:
        """The symbol that a SWITCH points at."""
        ruling = self.advice.ruling if self.advice else None
        return self.candidates.get(ruling.switch_to) if ruling and ruling.switch_to else None
