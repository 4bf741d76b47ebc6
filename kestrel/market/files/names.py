"""What a file's name tells: whether it is data, of which kind, and for which symbol."""

import re
from enum import Enum, auto
from pathlib import Path

from kestrel.domain.coins import NAMES
from kestrel.domain.errors import InputError

_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".feather", ".parquet", ".gz", ".zip", ".xlsx"}
_NOT_CANDLES = {"NOTES", "INTEREST", "MARK", "PREMIUMINDEX", "README", "LICENSE", "LICENCE"}
_NOT_CANDLES |= {"NEWS", "FACTS", "EVENTS", "LISTING", "SIGNALS", "BACKTEST", "CONTRACTS"}
_VENDORS = {"BINANCE", "BYBIT", "OKX", "KRAKEN", "COINBASE", "BITSTAMP", "BITGET", "INDEX"}
_FUNDING = {"FUNDING", "FUNDINGRATE"}
_QUOTES = ("USDT", "USDC", "BUSD", "USD", "EUR", "BTC", "ETH")
# MetaTrader puts the minutes straight after it.
_PAIR = re.compile(rf"(\w+?(?:{'|'.join(_QUOTES)}))(?:\d+[MHD]?|[MHD]\d+|PERP)?")
_NO_COIN = re.compile(
    r"COIN|PRICES?|HISTOR(?:Y|ICAL)|CANDLES?|KLINES?|DATA|OHLCV?|REST|EXPORT|V\d|\d+[MHD]?"
)


class FileKind(Enum):
    CANDLES = auto()
    FUNDING = auto()
    OTHER = auto()


def kind_of(path: Path) -> FileKind:
    words = _words(path)
    hidden = path.name.startswith((".", "~$"))
    if hidden or path.suffix.lower() not in _SUFFIXES or _NOT_CANDLES.intersection(words):
        return FileKind.OTHER
    return FileKind.FUNDING if _FUNDING.intersection(words) else FileKind.CANDLES


def symbol_of(path: Path) -> str:
    """BTCUSDT-15m, BTC_USDT_USDT-1h, `BINANCE_BTCUSDT, 60` and coin_Bitcoin all name BTCUSDT."""
    if pair := pair_in(path):
        return pair
    words = [word for word in _words(path) if word not in _VENDORS | _FUNDING]
    known = (ticker for word in words for ticker, names in NAMES.items() if word.lower() in names)
    if ticker := next(known, None):
        return f"{ticker}USDT"
    if not words or _NO_COIN.fullmatch(words[0]):
        raise InputError(f"{path} does not name its symbol: call it, say, BTCUSDT-15m{path.suffix}")
    return f"{words[0]}USDT"


def pair_in(path: Path) -> str | None:
    """A coin with its quote currency, in one word anywhere or in the first two."""
    words = [word for word in _words(path) if word not in _VENDORS | _FUNDING]
    if (
        words[1:]
        and words[1] in _QUOTES
        and (words[0] == "COIN" or not _NO_COIN.fullmatch(words[0]))
    ):
        return words[0] + words[1]
    pairs = (_PAIR.fullmatch(word) for word in words if word not in _QUOTES)
    return next((pair[1] for pair in pairs if pair), None)


def _words(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", path.name.partition(".")[0].upper())
