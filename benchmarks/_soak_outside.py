"""What the soak's daemon talks to, in another process, so that none of its memory is counted."""

import zlib
from pathlib import Path
from random import Random

import numpy as np

from kestrel.domain.times import DAY
from kestrel.market.synthetic import START, synthetic_market
from tests.loopback.model import LoopbackModel, reply
from tests.loopback.sources import LoopbackSources, rss
from tests.loopback.venue import LoopbackVenue, steady
from tests.support.inbox import Inbox
from tests.support.lessons import a_draft, a_study
from tests.support.shadows import shadow_env

CONTRACTS = 600
"""About what the largest venue lists. ccxt holds them all, however few are traded."""

_TOPICS = ("thin volume", "crowded funding", "a stretched move", "a weak trend")
_WORDS = "upgrade listing vote unlock grant outage partner audit bridge fund launch hack"


def serve(folder, symbols, days, pipe):
    """Writes each symbol's candles and funding, sends the settings, and serves until told."""
    names = []
    for history in synthetic_market(days, coins=symbols):
        c, funding = history.candles, history.funding
        np.column_stack((c.open, c.high, c.low, c.close, c.volume)).tofile(
            Path(folder, f"{history.symbol}.candles")
        )
        funding.value.tofile(Path(folder, f"{history.symbol}.funding"))
        names.append(history.symbol)
    others = [f"OTHER{number}USDT" for number in range(CONTRACTS - symbols)]
    contracts = [steady(name, 100) for name in names + others]
    with (
        LoopbackVenue(contracts) as venue,
        LoopbackModel(_rule) as model,
        LoopbackSources() as sources,
        Inbox() as inbox,
    ):
        random = Random(0)
        feed = sources.serve("/news", lambda headers: _news(random, names))
        settings = {"KESTREL_ALERTS__URLS": inbox.apprise_url, "KESTREL_CONTEXT__NEWS__WIRE": feed}
        settings |= venue.environment() | model.env() | shadow_env("second", model)
        pipe.send((names, START + days * DAY, settings))
        while not pipe.poll(1):
            model.requests.clear()


def _news(random, symbols):
    """Forty new items for each reading, with no dates, so they count from when they are seen."""
    coins = (symbol.removesuffix("USDT") for symbol in random.choices(symbols, k=40))
    return rss(*((f"${coin} {' '.join(random.sample(_WORDS.split(), 3))}", None) for coin in coins))


def _rule(request):
    """A clean yes, a hesitant yes or a no: the same for each sample. The learner gets a lesson."""
    number = zlib.crc32(request.brief.encode())
    if not request.is_ruling:
        return a_study(request, symbol_lessons=[a_draft(_TOPICS[number % len(_TOPICS)])])
    answers = ("PROCEED", "Trend agrees."), ("PROCEED", "Some risk."), ("VETO", "Too late.")
    return reply(request, *answers[number % len(answers)])
