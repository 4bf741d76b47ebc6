"""The one reader of symbols, as exchanges, charts and bots spell them."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from kestrel.domain.coins import NAMES

DOLLARS = ("USDT", "USDC", "USD", "BUSD", "FDUSD")
QUOTES = (*DOLLARS, "EUR", "BTC", "ETH")

_QUOTE = "|".join(QUOTES)
_SPELLING = re.compile(
    # TradingView's exchange, or Kraken's kind of contract.
    rf"(?:\w+:(?!(?:{_QUOTE})$)|P[FI]_)?"
    rf"(?P<word>[^\W_]+?)(?:[/_ -](?P<quote>{_QUOTE})(?:[:_](?:{_QUOTE}))?|:USDT)?"
    # What vendors add for a perpetual.
    r"(?:[_ .-]?PERP(?:ETUAL)?|-SWAP|\.PS?|_UMCBL|(?<=USDT)M)?"
)


class Pair(NamedTuple):
    base: str
    quote: str
    """Empty for a coin's ticker alone."""

    @property
    def in_dollars(self) -> bool:
        return self.quote in ("", *DOLLARS)

    @property
    def symbol(self) -> str:
        """Kestrel's name for it. A coin's price in any dollar stands for its USDT perpetual."""
        return self.base + ("USDT" if self.in_dollars else self.quote)


@lru_cache(maxsize=4096)
def read_pair(text: str) -> Pair | None:
    """The base and the quote of SOL, SOLUSD, BINANCE:SOLUSDT.P or SOL/USDC:USDC."""
    # Hyperliquid's kPEPE is a thousand PEPE.
    spelt = re.sub(r"^k(?=[A-Z]{3})", "1000", unicodedata.normalize("NFKC", text).strip())
    match = _SPELLING.fullmatch(spelt.upper())
    if match is None:
        return None
    base, quote = (match["word"], match["quote"]) if match["quote"] else _split(match["word"])
    return None if base == "USDT" else Pair("BTC" if base == "XBT" else base, quote)


def in_usdt(text: str) -> str:
    """An outsider's SOLUSD or SOL/USDC as SOLUSDT. Any other text is returned as it is."""
    pair = read_pair(text)
    return pair.symbol if pair and pair.in_dollars else text


def other_units(symbol: str) -> list[str]:
    """What other exchanges may call it: PEPEUSDT, 1000PEPEUSDT and KPEPEUSDT are one coin."""
    if (plain := re.sub(r"^10{3,}", "", symbol)) != symbol:
        return [plain]
    return [f"1000{symbol}", *([f"1000{symbol[1:]}"] if symbol.startswith("K") else [])]


def _split(word: str) -> tuple[str, str]:
    """Part one word into base and quote. Known coins settle ARBUSD, BTCBUSD and WBTC."""
    if word in NAMES or any(word.lower() in names for names in NAMES.values()):
        return word, ""
    ends = (quote for quote in QUOTES if word.endswith(quote))
    splits = [(word.removesuffix(quote), quote) for quote in ends if quote != word]
    return min(splits, key=lambda split: split[0] not in NAMES, default=(word, ""))
