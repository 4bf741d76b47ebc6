"""Which coins a title names. In doubt it names none: a wrong coin costs a call, or an entry."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kestrel.domain.coins import NAMES, ORDINARY_WORDS
from kestrel.domain.context import coin_of

# Tickers that a headline more often uses for something else. They count as $AI, or in a pair.
_ACRONYMS = frozenset(
    "ACT AI API ATH BANK CEO CPI DAO DEFI DEX ETF EU FED GAS GMT ICO ID IPO MEME NFT POW "  # noqa: SIM905
    "RWA SEC TRUMP TV UK US USD UTC".split()
)
# Names that are a mood or a quality too, and so count only before a word such as "network".
_MOODS = frozenset({"optimism", "stellar"})
_OF_A_COIN = frozenset("network foundation token mainnet blockchain chain price".split())  # noqa: SIM905
_TOKEN = re.compile(r"\$?[A-Za-z0-9]+(?:\.[a-z]+)?")
_PAIR = re.compile(r"(\w+?)(?:USD[TC]?|PERP)")
_QUOTED_IN = re.compile(r"(?<=[A-Z0-9])[/-]USD[TC](?![A-Za-z])")
_LONGEST_NAME = 4


class CoinFinder:
    def __init__(
        self, symbols: Iterable[str], names: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        """`symbols` are the exchange's, and `names` the operator's for each coin."""
        own = names or {}
        self._tickers = {*map(coin_of, symbols), *NAMES, *own}
        called = {name: coin for coin in NAMES for name in NAMES[coin]}
        # Such as Aave and Sui.
        called |= {c.lower(): c for c in NAMES if len(c) > 2 and c.lower() not in ORDINARY_WORDS}
        # A coin that was renamed is listed under its old ticker in older candles.
        called |= {name: name.upper() for name in called if name.upper() in self._tickers}
        called |= {name: coin for coin in sorted(own) for name in own[coin]}
        self._latin = {
            tuple(_TOKEN.findall(name.lower())): coin
            for name, coin in called.items()
            if name.isascii()
        }
        self._han = {name: coin for name, coin in called.items() if not name.isascii()}
        self._any_han = re.compile("|".join(map(re.escape, sorted(self._han, key=len)[::-1])))
        self._firsts = {name[0] for name in self._latin if name}

    def named_in(self, title: str) -> tuple[str, ...]:
        han = () if title.isascii() else self._any_han.findall(title)
        return tuple(sorted({*self._in_latin(title), *(self._han[name] for name in han)}))

    def _in_latin(self, title: str) -> Iterator[str]:
        words, at = _TOKEN.findall(_QUOTED_IN.sub("", title)), 0
        lower, shouted = [word.lower() for word in words], title.isascii() and title.isupper()
        while at < len(words):
            length, coin = self._name_at(words, lower, at) if lower[at] in self._firsts else (1, "")
            if coin := coin or self._ticker(words[at], title, shouted):
                yield coin
            at += length

    def _name_at(self, words: list[str], lower: list[str], at: int) -> tuple[int, str]:
        """The longest, so that Bitcoin Cash is not Bitcoin."""
        for length in range(_LONGEST_NAME, 0, -1):
            if coin := self._latin.get(tuple(lower[at : at + length])):
                plain_english = words[at] in ORDINARY_WORDS or (
                    lower[at] in _MOODS and _OF_A_COIN.isdisjoint(lower[at + 1 : at + 2])
                )
                return (1, "") if plain_english else (length, coin)
        return 1, ""

    def _ticker(self, word: str, title: str, shouted: bool) -> str:
        if word[0] == "$":
            coin = coin_of(word[1:].upper())
            return coin if coin in self._tickers and not coin.isdigit() else ""
        if not word.isupper():
            return ""
        if (coin := coin_of(word) or word) not in self._tickers:
            pair = _PAIR.fullmatch(word)
            return coin if pair and (coin := coin_of(pair[1])) in self._tickers else ""
        if coin != word or f"{word}/USD" in title or f"{word}-USD" in title:
            return coin
        doubtful = len(word) < 2 or (shouted and word not in NAMES) or word in _ACRONYMS
        doubtful |= shouted and word.lower() in ORDINARY_WORDS
        return "" if doubtful else coin
