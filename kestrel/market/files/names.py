"""What a file's name tells: whether it is data, of which kind, and for which symbol."""

import re
from enum import Enum, auto
from itertools import pairwise
from pathlib import Path

from kestrel.domain.coins import NAMES
from kestrel.domain.errors import InputError
from kestrel.domain.symbols import DOLLARS, QUOTES, Pair, read_pair

_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".feather", ".parquet", ".gz", ".zip", ".xlsx"}
_NOT_CANDLES = {"NOTES", "INTEREST", "MARK", "PREMIUMINDEX", "README", "LICENSE", "LICENCE"}
_NOT_CANDLES |= {"NEWS", "FACTS", "EVENTS", "LISTING", "SIGNALS", "BACKTEST", "CONTRACTS"}
VENDOR = re.compile(
    r"(?:BINANCE|BYBIT|OKE?X|KRAKEN|COINBASE|BITSTAMP|BITGET|BITFINEX|BITMEX|BINGX|KUCOIN|MEXC"
    r"|GATEIO|HUOBI|PHEMEX|DERIBIT|GEMINI|HYPERLIQUID)\w*|INDEX|CRYPTO"
)
_NO_COIN = re.compile(
    r"COIN|PRICES?|HISTOR(?:Y|ICAL)|CANDLES?|KLINES?|DATA|OHLCV?|REST|EXPORT|TIERS|FUTURES|SPOT"
    r"|RATES?|ALLSWAPS?|V\d|\d+[MHD]?"
)
# MetaTrader puts the timeframe straight after the pair.
_TIMEFRAME = re.compile(rf"({'|'.join(QUOTES)})(?:\d+[MHD]?|[MHD]\d+)$")


class FileKind(Enum):
    CANDLES = auto()
    FUNDING = auto()
    OTHER = auto()


def kind_of(path: Path) -> FileKind:
    words = _words(path)
    hidden = path.name.startswith((".", "~$"))
    if hidden or path.suffix.lower() not in _SUFFIXES or _NOT_CANDLES.intersection(words):
        return FileKind.OTHER
    return FileKind.FUNDING if "FUNDING" in path.name.upper() else FileKind.CANDLES


def pair_of(path: Path) -> Pair:
    """The pair in the name, or else its coin in USDT: btc-perp and coin_Bitcoin are BTC/USDT."""
    if pair := pair_in(path):
        return pair
    words = _words(path)
    phrase = f" {' '.join(words).lower()} "
    named = {name: coin for coin in NAMES for name in NAMES[coin] if f" {name} " in phrase}
    coins = [named[name] for name in sorted(named, key=len, reverse=True)]
    coins += [word for word in words if word in NAMES and word not in DOLLARS]
    coins += [word for word in words[:1] if not _NO_COIN.fullmatch(word)]
    if not coins:
        raise InputError(f"{path} does not name its symbol: call it, say, BTCUSDT-15m{path.suffix}")
    return Pair(coins[0], "USDT")


def pair_in(path: Path) -> Pair | None:
    """A coin with its quote currency, in one word or two. A pair in dollars goes first."""
    words = _words(path)
    spelt = [_TIMEFRAME.sub(r"\1", word) for word in words]
    for at, (base, quote) in enumerate(pairwise(words)):
        # COIN and 4 are tickers too, but only where a name begins with them.
        is_coin = not _NO_COIN.fullmatch(base) or (at == 0 and re.fullmatch(r"COIN|\d+", base))
        if is_coin and quote in (DOLLARS if at else QUOTES):
            spelt.append(f"{base}/{quote}")
    pairs = [pair for pair in map(read_pair, spelt) if pair and pair.quote]
    return min(pairs, key=lambda pair: not pair.in_dollars, default=None)


def _words(path: Path) -> list[str]:
    """The name's words in capitals, less its suffixes, its vendor and the word for funding."""
    while path.suffix.lower() in _SUFFIXES:
        path = path.with_suffix("")
    words = re.findall(r"[^\W_]+", re.sub("FUNDING(RATES?)?", " ", path.name.upper()))
    return [word for word in words if not VENDOR.fullmatch(word)]
