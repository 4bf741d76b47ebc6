"""Takes coins, prices and dates out of outside text. In doubt it masks: a lost number costs less
than a model that recognises the day and remembers how it ended.

This is `masking: strict`, which stored requests were hashed under: what it gives must not change.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from kestrel.domain.coins import NAMES, ORDINARY_WORDS, STABLECOINS
from kestrel.domain.context import coin_of

_Names = tuple[re.Pattern[str], dict[str, str]]
"""What finds a name, as the group `name` or `han`, and the coin of each name in lower case."""

_START, _END = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"
_PAIR = r"[/_-]?(?:USD[TC]?|FDUSD|BUSD|BTC|PERP)(?::USDT|-SWAP|-PERP|\.P)?"
LINK = re.compile(r"(?:https?://|www\.)[!-~]+|\b0x[0-9a-f]{8,}", re.IGNORECASE | re.ASCII)
_IDIOM = re.compile("[Nn]ear[ -]term")
UNKNOWN_COIN = re.compile(
    rf"\$[A-Za-z][A-Za-z0-9]{{1,11}}{_END}|{_START}[0-9]*[A-Z][A-Z0-9]{{0,14}}{_PAIR}{_END}"
)

_FULL_MONTH = "january|february|april|june|july|august|september|october|november|december"
_MONTH = rf"(?:{_FULL_MONTH}|march|may|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)"
_DAY, _YEAR = r"\d{1,2}(?:st|nd|rd|th)?", r"(?:,?[ -]?(?:19|20)\d\d|[ -]'\d\d)"
_HAN = "[0-9〇零一二三四五六七八九十]"
DATE = re.compile(
    "|".join(
        (
            r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}(?:[T ]\d\d:\d\d(?::\d\d)?Z?)?",
            r"\b\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}\b",
            rf"\b{_DAY}(?: of |[ -])?{_MONTH}(?:\d\d\b|\b{_YEAR}?)",
            rf"\b{_MONTH}\.? ?(?:{_DAY}\b{_YEAR}?|{_YEAR})",
            rf"\b(?:{_FULL_MONTH}|(?-i:March|(?<=[a-z] )May))\b",
            rf"\bQ[1-4]\b{_YEAR}?|\bH[12]{_YEAR}",
            r"\b\d{1,2}:\d\d(?::\d\d)?\b",
            rf"{_HAN}{{4}}年(?:{_HAN}{{1,2}}月)?(?:{_HAN}{{1,3}}[日号號])?",
            rf"{_HAN}{{1,2}}月(?:{_HAN}{{1,3}}[日号號])?",
        )
    ),
    re.IGNORECASE | re.ASCII,
)

# A share, a multiple, a length of time or a sum in millions is not a price. Any other may be.
UNIT = (
    r" ?(?:%|(?:x|percent|bps?|times|m|mn|b|bn|[mb]illion|trillion|h|hrs?|hours?|d|days?|weeks?|"
    r"months?|mins?|minutes?|ATRs?)(?![a-z])|-(?:hour|day|week)|[亿億倍天周]|[百千][万萬]|个?小[时時]|分[钟鐘])"
)
_SMALL, _DIGITS = r"\d{1,3}(?:\.\d+)?", r"\d+(?:[.,]\d+)*+"
_NUMBER = re.compile(
    rf"(?P<kept>(?<![a-z])v\d{{1,2}}(?![\d,.]\d)|[$€£¥]?(?:{_SMALL}-)?{_SMALL}{UNIT})"
    rf"|(?:[$€£¥] ?)?(?<![\d.,]){_DIGITS}(?:e-?\d+)?(?:k(?![a-z])|[万萬千])?"
    r"|[一二两三四五六七八九十百千万萬点]+(?=美[元金]|刀)",
    re.IGNORECASE,
)


def ticker_meant(text: str) -> str | None:
    """SOL for `Solana` or `SOLUSDC`. None for a ticker, and for what is not known."""
    spelt = text.strip().lower()
    for ticker, names in NAMES.items():
        if spelt in (*names, *(ticker.lower() + quote for quote in ("usd", "usdc", "perp"))):
            return ticker
    return None


def mask_names(
    text: str,
    symbol: str,
    universe: Iterable[str] = (),
    wary: bool = True,
    names: Mapping[str, Sequence[str]] | None = None,
) -> str:
    """One line with no date, `symbol`'s coin as "this coin", and the rest as "another coin".

    Where `wary`, a word such as "link" is taken for the coin in that coin's own brief.
    """
    text = LINK.sub("[url]", plain(text))
    text = _without_coins(
        text, coin_of(symbol), known_names((symbol, *universe), names or {}), wary
    )
    return DATE.sub("[date]", text)


def mask_numbers(text: str) -> str:
    """Every number that could be a price or a year."""
    return _NUMBER.sub(lambda match: match["kept"] or "[number]", text)


def plain(text: str) -> str:
    """Look-alike and invisible characters must not hide a name, nor a line break end the line."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).split())
    return "".join(char for char in spaced if char.isprintable())


def _without_coins(text: str, own: str, names: _Names, wary: bool) -> str:
    pattern, coins = names

    def stand_in(match: re.Match[str]) -> str:
        name = match["name"] or match["han"]
        coin = coins.get(name.lower().replace("-", " "))
        ordinary = match[0] in (name, f"{name}s") and name in ORDINARY_WORDS
        if _IDIOM.match(text, match.start()) or (ordinary and not (wary and coin == own)):
            return match[0]
        if coin == own:
            return "this coin"
        return "another coin (a stablecoin)" if coin in STABLECOINS else "another coin"

    known = pattern.sub(stand_in, text)
    return UNKNOWN_COIN.sub("another coin", known)


def known_names(symbols: Iterable[str], names: Mapping[str, Sequence[str]]) -> _Names:
    """Of well-known coins, of `symbols`, and of those that the operator has given `names`."""
    named = sorted((coin, *called) for coin, called in names.items() if called)
    return _names(frozenset(map(coin_of, symbols)), tuple(named))


@lru_cache(maxsize=8)
def _names(tickers: frozenset[str], named: tuple[tuple[str, ...], ...]) -> _Names:
    coins = {name: ticker for ticker, names in NAMES.items() for name in names}
    coins |= {ticker.lower(): ticker for ticker in tickers | set(NAMES) if ticker}
    for called in named:
        spelt = (plain(name).lower().replace("-", " ").strip() for name in called)
        coins |= dict.fromkeys(filter(None, spelt), called[0])
    longest_first = sorted(coins, key=lambda name: (-len(name), name))
    latin = "|".join(_spelling(name) for name in longest_first if name.isascii())
    han = "|".join(re.escape(name) for name in longest_first if not name.isascii())
    whole = rf"[$#]?(?<![A-Za-z])(?:10{{3,}})?(?P<name>{latin})(?:{_PAIR}|(?-i:s))?(?![A-Za-z])"
    return re.compile(f"{whole}|(?P<han>{han})", re.IGNORECASE), coins


def _spelling(name: str) -> str:
    """A ticker of one or two letters counts in capitals only, or `A` would take every article."""
    return (
        f"(?-i:{re.escape(name.upper())})"
        if len(name) < 3
        else re.escape(name).replace("\\ ", "[ -]")
    )
