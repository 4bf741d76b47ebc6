"""The demo: the daemon's session on a fast clock, with the paper broker and a temporary home."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import closing

from kestrel.backtest.demo_context import show_context, synthetic_context, synthetic_notes
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.context.facts import Facts
from kestrel.context.news import RankedNews
from kestrel.context.recorded import RecordedContext
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.market import History
from kestrel.domain.ruling import Cause
from kestrel.domain.text import one_line
from kestrel.domain.times import HOUR, span_text
from kestrel.engine.session import build_session
from kestrel.execution.kill_switch import MemorySwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.market.synthetic import synthetic_market
from kestrel.publiclog.keys import load_signer
from kestrel.rules.book import RuleBook
from kestrel.wiring.advisor import open_replay_advisor
from kestrel.wiring.alerts import OnceAlerts
from kestrel.wiring.charts import ChartCandles

# Picked because these few days show every rule at work, and for no result.
_SEED, _DAYS = 28, 14

MOST_DECISIONS = 55
"""Candle files may hold years: the demo ends with the cycle that brings this many."""


def demo_market() -> list[History]:
    return synthetic_market(_DAYS, _SEED)


def require_warm_up(histories: Sequence[History], book: RuleBook) -> None:
    timeframe = histories[0].candles.timeframe
    book.playbooks.require_fit(timeframe)
    needed, longest = book.playbooks.warm_up(timeframe), max(len(h.candles) for h in histories)
    if longest <= needed:
        raise InputError(
            f"the scanner needs over {needed} candles of {span_text(timeframe)} to start, "
            f"and the longest symbol has {longest}: give it longer files"
        )


async def run_demo(
    home: Home,
    settings: Settings,
    book: RuleBook,
    histories: Sequence[History],
    max_calls: int,
    tell: Callable[[str], None],
    synthetic: bool,
) -> AsyncGenerator[Decision, None]:
    """Yields each decision that was put to the advisor, once it is in the public log."""
    home.prepare()
    terms = settings.paper.model_copy(update={"fills": "next_open"})
    clock, alerts, shown = SteppedClock(), OnceAlerts(tell), 0
    market = RecordedMarket(histories, clock, terms)
    seen = synthetic_context(histories) if synthetic else RecordedContext()
    notes, facts = synthetic_notes() if synthetic else None, Facts(market, seen)
    sign = load_signer(home.signing_key, home.public_key)
    with closing(Database(home.journal)) as database:
        database.skip_syncing()
        journal = Journal(database, home.public_log, "demo", sign, alerts)
        async with open_replay_advisor(settings.advisor, home, max_calls) as advisor:
            edges = clock, market, advisor, journal, MemorySwitch(), alerts
            session = build_session(terms, *edges, notes=notes, facts=facts, news=RankedNews(seen))
            charts = ChartCandles(home.candles, session)
            for clock.time in market.closes()[book.playbooks.warm_up(market.timeframe) - 1 :]:
                decisions = await session.work(clock.time, book)
                if synthetic:
                    show_context(database, histories, clock.time - market.timeframe, clock.time)
                if decisions or clock.time % (4 * HOUR) == 0:
                    await charts.save()
                for decision in decisions:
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
