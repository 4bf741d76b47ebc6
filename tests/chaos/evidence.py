"""What the judge has beside the exchange's books: the run's own notes, and never the daemon's."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from kestrel.domain.times import SECOND
from kestrel.execution.kill_switch import HaltSwitch

BOUND = 10 * SECOND
OPERATORS_HALT = "chaos"


class Excuse(NamedTuple):
    began: int
    ended: float
    why: str


class Probe(NamedTuple):
    """Setups that ought to be traded were offered from `time` on, when `lost_pct` had been lost."""

    time: int
    lost_pct: float


@dataclass
class Evidence:
    venue: object
    bound: int = BOUND
    excuses: list = field(default_factory=list)
    """Spans in which the daemon was down, or the exchange carried out no request at all."""
    asked: list = field(default_factory=list)
    """When the operator asked for which symbol to be closed."""
    claims: list = field(default_factory=list)
    """When a close of which symbol was asked for, and when it was reported as done."""
    reductions: list = field(default_factory=list)
    """A symbol for each time that the operator asked for a part of it to be closed."""
    partial_rules: int = 0
    skew: int = 0
    """The most that the exchange's clock has really been ahead."""
    lifted: list = field(default_factory=list)
    """The reasons of halts that the operator has lifted."""
    probe: Probe | None = None
    ruled: list = field(default_factory=list)
    """The setups that the daemon's last life had a ruling on."""
    earlier_logs: list = field(default_factory=list)
    bugs: list = field(default_factory=list)

    def __post_init__(self):
        self._funds = self.venue.exchange.wallet

    def note_log(self, home):
        self.earlier_logs.append(public_log(home))

    def note_probe(self, time):
        exchange = self.venue.exchange
        moved = sum((paid.amount for paid in exchange.payments if not paid.symbol), Decimal(0))
        lost = self._funds + moved - exchange.wallet - exchange.open_profit()
        self.probe = Probe(time, float(100 * lost / self._funds))

    def lift_halt(self, home):
        self.lifted += halts(home)
        HaltSwitch(home.halt_file).resume()

    def unexcused(self, start, end):
        return outside(self.excuses, start, end)


def outside(spans, start, end):
    """How much of the time from `start` to `end` lies in none of the spans."""
    total = 0
    for began, ended, *_ in sorted(spans):
        total += max(0, min(began, end) - start)
        start = max(start, ended)
    return total + max(0, end - start)


def halts(home):
    reason = HaltSwitch(home.halt_file).reason()
    return reason.split("; ") if reason else []


def public_log(home):
    return home.public_log.read_bytes() if home.public_log.exists() else b""


def is_entry(order):
    return order.origin == "api" and not (order.conditional or order.reduce_only or order.parent)


def entry_before(order, entries):
    before = [entry for entry in entries if entry.symbol == order.symbol and entry.id < order.id]
    return before[-1] if before else None


def trade_of(client_id, trades):
    return next((trade for stem, trade in trades.items() if client_id.startswith(stem)), None)


def client_id_of(request):
    names = ("newClientOrderId", "clientAlgoId", "orderLinkId", "algoClOrdId", "clOrdId")
    return next((request.get(name) for name in names if request.get(name)), "")
