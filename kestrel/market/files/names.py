"""What a file's name tells: whether it is data, of which kind, and for which symbol."""

import re
from enum import Enum, auto
from pathlib import Path

from kestrel.domain.errors import InputError

_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".feather", ".parquet", ".gz", ".zip", ".xlsx"}
_NOT_CANDLES = {"NOTES", "INTEREST", "MARK", "PREMIUMINDEX", "README", "LICENSE", "LICENCE"}
_NOT_CANDLES |= {"NEWS", "FACTS", "EVENTS", "LISTING", "SIGNALS", "BACKTEST", "CONTRACTS"}
_VENDORS = {"BINANCE", "BYBIT", "OKX", "KRAKEN", "COINBASE", "BITSTAMP", "BITGET", "INDEX"}
_FUNDING = {"FUNDING", "FUNDINGRATE"}
_QUOTES = ("USDT", "USDC", "BUSD", "USD", "EUR", "BTC", "ETH")
_NO_COIN = re.compile(r"CANDLES?|KLINES?|DATA|OHLCV?|REST|EXPORT|V\d|\d+[MHD]?")


class Kind(Enum):
    CANDLES = auto()
    FUNDING = auto()
    OTHER = auto()


def kind_of(path: Path) -> Kind:
    words = _words(path)
    hidden = path.name.startswith((".", "~$"))
    if hidden or path.suffix.lower() not in _SUFFIXES or _NOT_CANDLES.intersection(words):
        return Kind.OTHER
    return Kind.FUNDING if _FUNDING.intersection(words) else Kind.CANDLES


def symbol_of(path: Path) -> str:
    """BTCUSDT-15m, BTC_USDT_USDT-1h, `BINANCE_BTCUSDT, 60` and btc-perp all name BTCUSDT."""
    coin, after, *_ = [word for word in _words(path) if word not in _VENDORS | _FUNDING] + ["", ""]
    if not coin or _NO_COIN.fullmatch(coin):
        raise InputError(f"{path} does not name its symbol: call it, say, BTCUSDT-15m{path.suffix}")
    if after in _QUOTES:
        return coin + after
    return coin if coin not in _QUOTES and coin.endswith(_QUOTES) else f"{coin}USDT"


def _words(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", path.name.partition(".")[0].upper())
