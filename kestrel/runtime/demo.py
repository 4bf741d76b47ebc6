"""The demo: the daemon's desk on a fast clock, with the paper broker and a temporary home."""

from collections.abc import AsyncIterator, Sequence
from contextlib import closing

from kestrel.domain.decision import Decision
from kestrel.domain.market import History
from kestrel.engine import Engine
from kestrel.execution.paper import PaperBroker
from kestrel.execution.switch import MemorySwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.journal.keys import load_signer
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.rules.book import RuleBook
from kestrel.runtime.advising import open_advisor
from kestrel.runtime.alerts import OnceAlerts
from kestrel.runtime.desk import Desk, NoContext
from kestrel.runtime.home import Home
from kestrel.runtime.settings import Settings


async def run_demo(
    home: Home, settings: Settings, book: RuleBook, histories: Sequence[History]
) -> AsyncIterator[Decision]:
    """Yields each decision that was put to the advisor, as it is made."""
    home.prepare()
    terms = settings.paper.model_copy(update={"fills": "next_open"})
    clock, switch, alerts, none = SteppedClock(), MemorySwitch(), OnceAlerts(print), NoContext()
    market = RecordedMarket(histories, clock, terms)
    sign = load_signer(home.signing_key, home.public_key)
    with closing(Database(home.journal)) as database:
        journal = Journal(database, home.public_log, "demo", sign, alerts)
        broker = PaperBroker(terms, clock, market, journal, switch)
        async with open_advisor(settings.advisor, home) as advisor:
            engine = Engine(clock, market, advisor, broker, journal, switch, none, none, alerts)
            desk = Desk(engine, journal)
            for clock.time in market.closes()[book.playbooks.window(market.timeframe) - 1 :]:
                for decision in await desk.work(clock.time, book):
                    if decision.advice is not None:
                        yield decision
