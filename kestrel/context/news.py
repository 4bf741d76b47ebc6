"""From a feed's item to a brief: cleaned, given its coins, rid of repeats, ranked and bounded.

What is picked depends only on what was seen, so the daemon and a replay of it pick the same items.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import filterfalse
from operator import attrgetter
from typing import NamedTuple

from kestrel.context.coins import CoinFinder
from kestrel.context.recorded import Seen
from kestrel.domain.coins import STABLECOINS
from kestrel.domain.context import HEADLINES_IN_A_BRIEF, Headline, NoteKind, coin_of
from kestrel.domain.text import unescaped
from kestrel.domain.times import DAY, MINUTE

MAX_TITLE, MAX_SOURCE = 300, 40
FRESH, FRESH_ALARM = DAY, 2 * DAY
"""How long after it was published an item may be in a brief."""

MOST_URGENT, MOST_OTHER, MOST_OF_THE_MARKET = 12, 3, 2
"""Read for one setup: the coin's own that could be an alarm, its others, and the market's."""

_REPEATS_WITHIN, _KEPT = 3 * DAY, 8 * DAY
_STORED_WITHIN = 5 * MINUTE
"""How long after it was first seen an item may reach the journal."""
_MARKET = ""
_OF_EVERY_COIN = STABLECOINS | {"BTC", "ETH"}
_ROUNDUP = 3
"""An item that names this many coins says little of any."""


def _any_of(english: str, chinese: str) -> Callable[[str], bool]:
    # Beginning with the character before the word is several times faster than looking behind.
    words, han = re.compile(rf"[^a-z](?:{english})(?![a-z])").search, re.compile(chinese).search
    return lambda text: bool(words(f" {text}") or (not text.isascii() and han(text)))


_ALARMS = {
    NoteKind.DELISTING: _any_of(r"de-?list\w*", "下架|下线|下線|退市"),
    NoteKind.HACK: _any_of(
        r"hack(?:s|ed|ers?|ing)?|exploit(?:s|ed|ers?)?|drained|stolen|heist|compromised|"
        r"(?:security|data) breach|(?:51%|flash loan|governance) attack|attackers?",
        "黑客|駭客|被盗|被盜|[遭受][到]?攻[击擊]|被攻[击擊]|漏洞利用",
    ),
    NoteKind.DEPEG: _any_of(r"de-?peg\w*|los(?:t|es|ing) (?:\w+ ){0,2}peg", "脱锚|脫錨"),
}
_TROUBLE = _any_of(
    r"attack\w*|breach\w*|thefts?|steal\w*|stole|drain\w*|empti\w+|rug\w*|vulnerab\w+|halt\w*|"
    r"suspend\w*|paus\w+|remov\w+|terminat\w+|ceas\w+|peg|(?:end|stop|drop)s? (?:\w+ ){0,4}trading",
    "攻[击擊]|漏洞|[盗盜]|失[窃竊]|[转轉]走|[暂暫]停|停止|[终終]止|移除",
)
"""An alarm may be told without any of the words above."""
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
_FILLER = frozenset("a an the breaking just in news update 突 发 快 讯 已 了".split())  # noqa: SIM905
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
    lower = title.lower()
    kind = next((kind for kind, worded in _ALARMS.items() if worded(lower)), NoteKind.NEWS)
    coins = finder.named_in(title, generous=kind is not NoteKind.NEWS)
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


def concerns_all(item: Headline) -> bool:
    """Whether it could move every coin. A small protocol's hack, or a delisting, does not."""
    title = item.title.lower()
    if item.nominates is NoteKind.HACK and _LARGE_HACK(title):
        return True
    if not _OF_EVERY_COIN.issuperset(item.coins):
        return False
    return item.nominates is NoteKind.DEPEG or _MOVES_THE_MARKET(title)


class _Filed(NamedTuple):
    """A headline with all that ranking needs of its text. They sort in the order they were seen."""

    first_seen: int
    rank: tuple[bool, bool, bool, bool, int, str, str]
    words: str
    """A repeat has the same. One other word may turn the sense: "may delist", "will delist"."""
    urgent: bool
    fresh_until: int
    item: Headline


def _filed(item: Headline) -> _Filed | None:
    """None for promotion."""
    lower, worded = item.title.lower(), item.nominates is not NoteKind.NEWS
    if not worded and _PROMOTION(lower):
        return None
    urgent = worded or _TROUBLE(lower)
    # A question is mostly opinion.
    kind = not worded, not urgent, len(item.coins) >= _ROUNDUP, "?" in lower
    rank = *kind, -item.published, item.source, item.title
    words = " ".join(filterfalse(_FILLER.__contains__, _WORD.findall(lower)))
    fresh_until = item.published + (FRESH_ALARM if worded else FRESH)
    return _Filed(item.first_seen, rank, words, urgent, fresh_until, item)


_SEEN, _RANK = attrgetter("first_seen"), attrgetter("rank")


class RankedNews:
    def __init__(
        self,
        seen: Seen,
        names: Mapping[str, Sequence[str]] | None = None,
        listed: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        """`names` are the operator's, and `listed` gives the exchange's coins."""
        self._seen, self._names, self._listed = seen, names or {}, listed
        self._by_coin: dict[str, list[_Filed]] = {}
        """What was first seen from `_since` to `_until`, so that each item is looked at once."""
        self._since = self._until = 0

    def ranked(self, symbol: str, time: int) -> Sequence[Headline]:
        return self._best(symbol, time, lambda filed: time < filed.fresh_until)

    def urgent(self, symbol: str, since: int, until: int) -> Sequence[Headline]:
        self.file_until(until)
        new = (f for f in self._originals(coin_of(symbol), until) if f.first_seen > since)
        return [filed.item for filed in new if filed.urgent and until < filed.fresh_until]

    def between(self, symbol: str, since: int, until: int) -> Sequence[Headline]:
        return self._best(symbol, until, lambda filed: filed.first_seen > since)[
            :HEADLINES_IN_A_BRIEF
        ]

    def coin_names(self) -> Mapping[str, Sequence[str]]:
        return {**dict.fromkeys(self._listed(), ()), **self._names}

    def file_until(self, time: int) -> None:
        """Take in what was seen by `time`, and forget what is old."""
        start = min(self._until, time) - _STORED_WITHIN
        if not self._since <= time - _REPEATS_WITHIN <= self._until:
            self._by_coin, self._since = {}, time - _REPEATS_WITHIN - DAY
            start = self._since
        elif time - self._since > _KEPT + DAY:
            self._since = time - _KEPT
            for items in self._by_coin.values():
                del items[: bisect_right(items, self._since, key=_SEEN)]
        for item in self._seen.headlines(start, time):
            coins = *item.coins, *[_MARKET] * concerns_all(item)
            if (filed := _filed(item) if coins else None) is None:
                continue
            for coin in coins:
                items = self._by_coin.setdefault(coin, [])
                at = bisect_left(items, filed[:2], key=lambda other: other[:2])
                if at == len(items) or items[at][:2] != filed[:2]:
                    items.insert(at, filed)
        self._until = time

    def _originals(self, coin: str, time: int) -> Iterable[_Filed]:
        """The coin's items of the last days, oldest first, without repeats."""
        items, originals = self._by_coin.get(coin, []), dict[str, _Filed]()
        first, last = (bisect_right(items, t, key=_SEEN) for t in (time - _REPEATS_WITHIN, time))
        for filed in items[first:last]:
            originals.setdefault(filed.words, filed)
        return originals.values()

    def _best(self, symbol: str, time: int, wanted: Callable[[_Filed], bool]) -> list[Headline]:
        self.file_until(time)
        if not self._by_coin:
            return []
        own, market = (
            sorted(filter(wanted, self._originals(coin, time)), key=_RANK)
            for coin in (coin_of(symbol), _MARKET)
        )
        best = [filed for filed in own if filed.urgent][:MOST_URGENT]
        best += [filed for filed in own if not filed.urgent][:MOST_OTHER]
        best += [filed for filed in market if filed not in best][:MOST_OF_THE_MARKET]
        return [filed.item for filed in best]
