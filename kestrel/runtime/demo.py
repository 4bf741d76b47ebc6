"""The demo: the daemon's desk on a fast clock, with the paper broker and a temporary home."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.market import History
from kestrel.domain.ruling import Cause
from kestrel.domain.text import one_line
from kestrel.domain.times import span_text
from kestrel.execution.switch import MemorySwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.journal.keys import load_signer
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.market.synthetic import synthetic_market
from kestrel.rules.book import RuleBook
from kestrel.runtime.advising import open_replay_advisor
from kestrel.runtime.alerts import OnceAlerts
from kestrel.runtime.desk import build_desk
from kestrel.runtime.home import Home
from kestrel.runtime.settings import Settings
from kestrel.runtime.wall import wall_time
from kestrel.web.index import LogIndex
from kestrel.web.server import listen, serving
from kestrel.web.settings import FeedSettings
from kestrel.web.terms import Terms

# Picked because these few days show every rule at work, and for no result.
_SEED, _DAYS = 28, 14

MOST_DECISIONS = 55
"""Candle files may hold years: the demo ends with the cycle that brings this many."""


def demo_market() -> list[History]:
    return synthetic_market(_DAYS, _SEED)


def require_warm_up(histories: Sequence[History], book: RuleBook) -> None:
    timeframe = histories[0].candles.timeframe
    needed, longest = book.playbooks.window(timeframe), max(len(h.candles) for h in histories)
    if longest <= needed:
        raise InputError(
            f"the scanner needs over {needed} candles of {span_text(timeframe)} to start, "
            f"and the longest symbol has {longest}: give it longer files"
        )


@contextmanager
def demo_page(home: Home, port: int, book: RuleBook, warn: Callable[[str], None]) -> Iterator[str]:
    """Serves the home's log on loopback with no delay, on another port if `port` is taken."""
    terms = Terms(FeedSettings(), book.risk_lexicon)
    try:
        listener = listen(terms.feed.host, port)
    except InputError:
        listener = listen(terms.feed.host, 0)
    with serving(LogIndex(home.public_log, lambda: terms, wall_time, warn), listener) as address:
        yield address


async def run_demo(
    home: Home,
    settings: Settings,
    book: RuleBook,
    histories: Sequence[History],
    max_calls: int,
    tell: Callable[[str], None],
) -> AsyncGenerator[Decision, None]:
    """Yields each decision that was put to the advisor, once it is in the public log."""
    home.prepare()
    terms = settings.paper.model_copy(update={"fills": "next_open"})
    clock, alerts, shown = SteppedClock(), OnceAlerts(tell), 0
    market = RecordedMarket(histories, clock, terms)
    sign = load_signer(home.signing_key, home.public_key)
    with closing(Database(None)) as database:
        journal = Journal(database, home.public_log, "demo", sign, alerts)
        async with open_replay_advisor(settings.advisor, home, max_calls) as advisor:
            desk = build_desk(terms, clock, market, advisor, journal, MemorySwitch(), alerts)
            for clock.time in market.closes()[book.playbooks.window(market.timeframe) - 1 :]:
                for decision in await desk.work(clock.time, book):
                    if decision.advice is None:
                        continue
                    if decision.advice.cause is Cause.UNREACHABLE:
                        raise _dead_model(decision.advice.detail)
                    if decision.advice.cause is Cause.BUDGET:
                        tell(f"The budget of {max_calls} calls is spent. --max-calls raises it.")
                        return
                    journal.flush()
                    shown += 1
                    yield decision
                if shown >= MOST_DECISIONS:
                    tell("The demo stops here. `kestrel replay` runs candle files to their end.")
                    return


def _dead_model(detail: str) -> KestrelError:
    return KestrelError(
        f"The model gave no answer: {one_line(detail)}\n"
        "Check that it is running, and advisor.base_url, advisor.model and the key.\n"
        "Or watch without it: KESTREL_ADVISOR__PROVIDER=rubric kestrel demo"
    )
