"""From a feed's item to a brief: cleaned, given its coins, rid of repeats, ranked and bounded.

Ranking keeps no state, so the daemon and a replay of what it saw pick the same items.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from kestrel.context.coins import CoinFinder
from kestrel.context.recorded import Seen
from kestrel.domain.coins import STABLECOINS
from kestrel.domain.context import HEADLINES_IN_A_BRIEF, Headline, NoteKind, coin_of
from kestrel.domain.text import unescaped
from kestrel.domain.times import DAY

MAX_TITLE, MAX_SOURCE = 300, 40
FRESH, FRESH_ALARM = DAY, 2 * DAY
"""How long after it was published an item may be in a brief."""

MOST_COMPARED = 50
"""Of the best, and as many of the oldest. Each is held against all that was seen, which is slow."""

_REPEATS_WITHIN = 3 * DAY
_SAME_WORDS = 0.7
_OF_THE_MARKET = 2
"""The most places in a brief."""
_OF_EVERY_COIN = STABLECOINS | {"BTC"}
_ROUNDUP = 3
"""An item that names this many coins says little of any."""


def _any_of(english: str, chinese: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{english})(?![a-z])|{chinese}")


_ALARMS = {
    NoteKind.DELISTING: _any_of(r"de-?list\w*", "下架|下线|下線|退市"),
    NoteKind.HACK: _any_of(
        r"hack(?:s|ed|ers?|ing)?|exploit(?:s|ed|ers?)?|drained|stolen|heist|compromised|"
        r"(?:security|data) breach|(?:51%|flash loan|governance) attack|attackers?",
        "黑客|駭客|被盗|被盜|[遭受][到]?攻[击擊]|被攻[击擊]|漏洞利用",
    ),
    NoteKind.DEPEG: _any_of(r"de-?peg\w*|los(?:t|es|ing) (?:\w+ ){0,2}peg", "脱锚|脫錨"),
}
_MOVES_THE_MARKET = _any_of(
    r"fed|fomc|powell|cpi|inflation|rate (?:cuts?|hikes?|decision)|interest rates?|recession|"
    r"jobs report|payrolls|tariffs?|liquidat(?:ions?|ed)|mt\.? gox|insolven\w+|"
    r"(?:crypto|market|bitcoin|btc|stock)s? (?:\w+ ){0,3}sell-?off|"
    r"market (?:crash|plunge|tumble)\w*|crypto (?:crash\w*|ban)|sec (?:sues|approves|rejects)|"
    r"(?:halt|suspend|paus|freez)\w* withdrawals",
    "美联储|美聯儲|降息|加息|通胀|通脹|非农|非農|关税|關稅|爆仓|爆倉|崩[盘盤]|暂停提[现币]|暫停提[現幣]",
)
_LARGE_HACK = _any_of(
    r"(?:[5-9]\d|\d{3})(?:\.\d+)? ?(?:m|million)|billion|exchange|binance|bybit|okx|coinbase",
    "[亿億]|交易所|币安|幣安",
)
_PROMOTION = _any_of(
    r"pre-?sales?|price (?:predictions?|analysis|forecasts?)|\d{2,}x|giveaway|prize pool|sponsored|"
    r"to (?:buy|watch|invest in|hold)(?= (?:now|today|this|next|in|for|before)|\W*$)|"
    r"more than \d+% (?:with)?in 24 hours|(?:prices|news) today|"
    r"(?:top|best) (?:\d+ )?(?:\w+ )?(?:altcoins?|cryptos?|cryptocurrencies|coins|tokens)",
    "预售|預售|价格预测|價格預測|百倍|瓜分|赞助内容",
)
_DENIAL = _any_of(r"not?|never|den(?:y|ies|ied)|false|fake|n't", "否认|否認|辟谣|闢謠|未|不")
_WORD = re.compile(r"[a-z0-9]+|[^\W_]")


def make_headline(
    finder: CoinFinder,
    title: str,
    source: str,
    published: int | None,
    first_seen: int,
    tags: Sequence[str] = (),
) -> Headline:
    """A date that is missing or still to come becomes `first_seen`.

    An outlet's `tags` are often incidental: they count only where the title names none of them,
    and there is just one, or two on an alarm.
    """
    title = clean(title, MAX_TITLE)
    coins, lower = finder.named_in(title), title.lower()
    kind = next((kind for kind, words in _ALARMS.items() if words.search(lower)), NoteKind.NEWS)
    if len(tags) <= (1 if kind is NoteKind.NEWS else 2) and set(tags).isdisjoint(coins):
        coins = tuple(sorted({*coins, *tags}))
    published = first_seen if published is None else min(published, first_seen)
    return Headline(title, clean(source, MAX_SOURCE), published, first_seen, coins, kind)


def clean(text: str, longest: int) -> str:
    """One printable line, which comes back the same from a spreadsheet's cell."""
    text = " ".join(unicodedata.normalize("NFKC", text[: 4 * longest]).split())
    if not text.isprintable():
        text = " ".join("".join(filter(str.isprintable, text)).split())
    return unescaped(text[:longest]).strip()


class RankedNews:
    def __init__(
        self,
        seen: Seen,
        names: Mapping[str, Sequence[str]] | None = None,
        listed: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        """`names` are the operator's, and `listed` gives the exchange's coins."""
        self._seen, self._names, self._listed = seen, names or {}, listed

    def ranked(self, symbol: str, time: int) -> Sequence[Headline]:
        def fresh(item: Headline) -> bool:
            return time - item.published < (FRESH_ALARM if _nominates(item) else FRESH)

        seen = self._seen.headlines(time - _REPEATS_WITHIN, time)
        return _best(filter(fresh, seen), seen, coin_of(symbol)) if seen else ()

    def nominates(self, symbol: str, since: int, until: int) -> bool:
        seen, coin = self._seen.headlines(since, until), coin_of(symbol)
        return any(_nominates(item) and coin in item.coins for item in seen)

    def between(self, symbol: str, since: int, until: int) -> Sequence[Headline]:
        seen = self._seen.headlines(since - _REPEATS_WITHIN, until)
        return _best((item for item in seen if item.first_seen > since), seen, coin_of(symbol))

    def coin_names(self) -> Mapping[str, Sequence[str]]:
        return {**dict.fromkeys(self._listed(), ()), **self._names}


def _best(items: Iterable[Headline], seen: Sequence[Headline], coin: str) -> list[Headline]:
    """The coin's own first. Its alarms yield no place to the market's news."""
    own, market = list[Headline](), list[Headline]()
    for item in items:
        if coin in item.coins:
            own.append(item)
        elif _OF_EVERY_COIN.issuperset(item.coins) and _concerns_all(item):
            market.append(item)
    own = list(islice(_worth_reading(own, seen), HEADLINES_IN_A_BRIEF))
    room = min(_OF_THE_MARKET, HEADLINES_IN_A_BRIEF - sum(map(_nominates, own)))
    market = list(islice(_worth_reading(market, seen), room))
    return own[: HEADLINES_IN_A_BRIEF - len(market)] + market


def _worth_reading(items: Iterable[Headline], seen: Sequence[Headline]) -> Iterator[Headline]:
    ranked = sorted(items, key=_rank)
    plain = [i for i in ranked if _nominates(i) or not _PROMOTION.search(i.title.lower())]
    # Behind a flood of repeats, their original is among the first seen.
    rest = sorted(plain[MOST_COMPARED:], key=lambda item: (not _nominates(item), _order(item)))
    for item in plain[:MOST_COMPARED] + rest[:MOST_COMPARED]:
        alike = (o for o in seen if o.coins == item.coins and o.nominates is item.nominates)
        if not any(_repeats(item, other) for other in alike):
            yield item


def _rank(item: Headline) -> tuple[object, ...]:
    """A question is mostly opinion."""
    roundup, asks = len(item.coins) >= _ROUNDUP, "?" in item.title
    return not _nominates(item), roundup, asks, -item.published, item.source, item.title


def _repeats(item: Headline, other: Headline) -> bool:
    """Whether a headline repeats an earlier one. A denial does not repeat the claim."""
    if other is item or _order(other) >= _order(item):
        return False
    (words, denies), (others, other_denies) = _words(item.title), _words(other.title)
    return denies == other_denies and len(words & others) >= _SAME_WORDS * len(words | others)


def _order(item: Headline) -> tuple[int, int, str, str]:
    return item.first_seen, item.published, item.source, item.title


def _nominates(item: Headline) -> bool:
    return item.nominates is not NoteKind.NEWS


@lru_cache(maxsize=4096)
def _concerns_all(item: Headline) -> bool:
    """A small protocol's hack, or a delisting of other coins, moves no other."""
    title = item.title.lower()
    if item.nominates is NoteKind.HACK and _LARGE_HACK.search(title):
        return True
    return item.nominates is NoteKind.DEPEG or bool(_MOVES_THE_MARKET.search(title))


@lru_cache(maxsize=4096)
def _words(title: str) -> tuple[frozenset[str], bool]:
    """Each Chinese character counts as a word."""
    lower = title.lower()
    return frozenset(_WORD.findall(lower)), bool(_DENIAL.search(lower))
