"""Which coins a text names: generously for a title, and strictly for the subject of an event."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from kestrel.domain.coins import ACRONYMS, NAMES, ORDINARY_WORDS
from kestrel.domain.context import coin_of

_ITS_OWN = frozenset(
    "network protocol chain blockchain mainnet bridge finance dao games token coin "  # noqa: SIM905
    "memecoin stablecoin treasury governance core contract contracts pools validators spot "
    "perpetual perpetuals futures price s".split()
)
"""Words for a coin or a part of it, as in "Ronin bridge"."""
_AFTER_A_NAME = (_ITS_OWN | {"foundation"}) - {"s"}
_ITS_OWN_IN_CHINESE = re.compile(
    "主[网網链鏈]|[网網][络絡]|[协協][议議]|跨[链鏈][桥橋]|[国國][库庫]|代[币幣]|[稳穩]定[币幣]|"
    "永[续續]|合[约約]|[现現][货貨]|的|[链鏈]$"
)
_TOKEN = re.compile(r"\$?[A-Za-z0-9]+(?:\.[a-z]+)?|[^\W_]")
_PAIR = re.compile(r"(\w+?)(?:USD[TC]?|PERP)")
_QUOTED_IN = re.compile(r"(?<=[A-Z0-9])[/-](?=USD[TC](?![A-Za-z]))")
_NOT_IN_DOUBT = re.compile(
    r"(?<=\w) ?\(([A-Z0-9]+)\)|(?i:de-?list\w*|下架|下[线線]):? ?"
    r"((?:(?:,|、|和|及| ?&| and| AND)* ?[A-Z0-9]+(?![a-z]))+)"
)
"""A ticker in brackets after a name, and those in a delisting's list."""
_BETWEEN_NAMES = re.compile("[,;&()、和及]| and ", re.IGNORECASE)
_ITS_PLACE = re.compile(" (?:on|in|of|from|at|via|for|with) .*", re.IGNORECASE)
"""As in "a lender on Solana" and "$5M in DAI"."""


class CoinFinder:
    def __init__(
        self, symbols: Iterable[str], names: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        """`symbols` are the exchange's, and `names` what else each coin is called."""
        own = names or {}
        self._tickers = {*map(coin_of, symbols), *NAMES, *own}
        called = {name: coin for coin in NAMES for name in NAMES[coin]}
        # Such as Aave and Drift. An old ticker beats a new name, as older candles are under it.
        called |= {coin.lower(): coin for coin in self._tickers if len(coin) > 2}
        called |= {name: coin for coin in sorted(own) for name in own[coin]}
        self._names = {_spelt(name): coin for name, coin in called.items()}
        self._longest: dict[str, int] = {}
        for name in sorted(filter(None, self._names), key=len):
            self._longest[name[0]] = len(name)

    def named_in(self, title: str, generous: bool = False) -> tuple[str, ...]:
        """Every coin that the title names. If `generous`, Blur and Dash are names too."""
        found = self._found(_words(title), title, generous)
        return tuple(sorted({coin for coin, _ in found}))

    def meant_by(self, subject: str, title: str) -> tuple[str, ...]:
        """The coins that the subject of a title is itself.

        That is so where a coin's name ends it: "the gaming chain Ronin", but not "Ronin's founder".
        """
        bracket = re.search(rf"{re.escape(subject)} ?\(\w+\)", title, re.IGNORECASE)
        coins = set[str]()
        for part in _BETWEEN_NAMES.split(_ITS_PLACE.sub("", bracket[0] if bracket else subject)):
            words = _words(_ITS_OWN_IN_CHINESE.sub(" ", part.strip()))
            for coin, end in self._found(words, title, generous=True):
                if _ITS_OWN.issuperset(word.lower() for word in words[end:]):
                    coins.add(coin)
        return tuple(sorted(coins))

    def _found(self, words: list[str], title: str, generous: bool) -> Iterator[tuple[str, int]]:
        """Each coin, and where its name ends. The longest counts: Bitcoin Cash is not Bitcoin."""
        lower, at = [word.lower() for word in words], 0
        shouted = len(words) > 3 and all(word.isupper() or word.isdigit() for word in words)
        while at < len(words):
            if lower[at] not in self._longest and not (words[at].isupper() or words[at][0] == "$"):
                at += 1
                continue
            word, length, coin = words[at], 1, self._ticker(words[at])
            for size in range(min(self._longest.get(lower[at], 0), len(words) - at), 0, -1):
                if named := self._names.get(tuple(lower[at : at + size])):
                    length, coin = size, named
                    break
            at += length
            as_a_name = word[0].isupper() and not _AFTER_A_NAME.isdisjoint(lower[at : at + 1])
            if not coin:
                continue
            certain = length > 1 or word[0] == "$" or as_a_name
            if certain or not _in_doubt(word, coin, shouted, generous) or word in _sure(title):
                yield coin, at

    def _ticker(self, word: str) -> str:
        """SOL for SOL, $sol and SOLUSDT."""
        word = word[1:].upper() if word[0] == "$" else word
        pair = _PAIR.fullmatch(word)
        coins = (word, coin_of(word), coin_of(pair[1]) if pair else "") if word.isupper() else ()
        return next((coin for coin in coins if coin in self._tickers), "")


def ticker_meant(text: str) -> str | None:
    """SOL for `Solana` or `SOLUSDC`. None for a ticker, and for what is not known."""
    spelt = text.strip().lower()
    for ticker, names in NAMES.items():
        if spelt in (*names, *(ticker.lower() + quote for quote in ("usd", "usdc", "perp"))):
            return ticker
    return None


def _words(text: str) -> list[str]:
    """Each Chinese character is a word, and AI/USDT is one."""
    return _TOKEN.findall(_QUOTED_IN.sub("", text))


@lru_cache(maxsize=4096)
def _spelt(name: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(name.lower()))


@lru_cache(maxsize=1)
def _sure(title: str) -> set[str]:
    found = _NOT_IN_DOUBT.findall(title)
    return {word for groups in found for word in re.findall("[A-Z0-9]+", "".join(groups))}


def _in_doubt(word: str, coin: str, shouted: bool, generous: bool) -> bool:
    """Whether a headline more often means something else by it, as by AI, Trump and near."""
    if word.islower():
        return word in ORDINARY_WORDS or coin not in NAMES
    plain = word.lower() in ORDINARY_WORDS and (shouted or not word.isupper())
    return (plain and not generous) or len(word) < 2 or word.upper() in ACRONYMS
