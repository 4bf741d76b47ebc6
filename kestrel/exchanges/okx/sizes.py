"""The coins in one OKX contract. OKX changes that now and then, and converts what is open.

A count of contracts does not say which size it is in. So it is checked against a sum of money in
the same reply, and the listed size is read again when there is a doubt.
"""

from decimal import Decimal

from kestrel.exchanges.base import BaseMarket, Row, optional
from kestrel.exchanges.okx.dialect import symbol_of
from kestrel.exchanges.port import Reason, Rejected, if_answered, unless

_CLOSE = Decimal("0.05")
_REMEMBERED = 1000
_ORDINARY = ("1", "2", "3", "4", "5", "6")
"""The subtypes of a fill that was not forced."""


class Sizes:
    def __init__(self, market: BaseMarket) -> None:
        self._market = market
        self._counts: dict[str, str] = {}
        """By position or order: its contracts when it was last read."""

    async def of_position(self, row: Row) -> Decimal:
        """One contract that is no longer listed must not make the whole account unreadable."""
        symbol = symbol_of(row)
        implied = _ratio(optional(row.get("notionalUsd")), row["pos"], row["markPx"])
        recounted = self._recount(symbol, row["pos"]) != row["pos"]
        listed = await self._listed(symbol)
        if listed and (not _agree(implied, listed) if implied else recounted):
            listed = await self.afresh(symbol)
        return _rescaled(listed, implied) if listed else Decimal(1)

    async def of_order(self, row: Row) -> Decimal:
        """A count that has changed was amended or converted."""
        converted = self._recount(row["algoId"], row["sz"]) not in (None, row["sz"])
        return await (self.afresh if converted else self._listed)(symbol_of(row)) or Decimal(1)

    async def of_fills(self, symbol: str, fills: list[Row], rate: Decimal) -> list[Decimal]:
        """Each fill's contract size. A taker's fee, at `rate`, was charged on the coins."""
        implied = [
            _ratio(optional(row["fee"]), str(rate), row["fillPx"], row["fillSz"])
            if row["execType"] == "T" and row["subType"] in _ORDINARY
            else None
            for row in fills
        ]
        listed = await self._listed(symbol)
        # A delisted contract's size is published nowhere.
        listed = listed or next((Decimal(f"{size:.3g}") for size in implied if size), None)
        if listed is None:
            message = "OKX no longer lists the contract, so its fills cannot be sized"
            raise Rejected(Reason.UNLISTED, message)
        return [_rescaled(listed, size) for size in implied]

    async def afresh(self, symbol: str) -> Decimal | None:
        """Read the contract's size again, or keep the last one if OKX does not answer."""
        await if_answered(self._market.read_contract(symbol))
        return await self._listed(symbol)

    async def _listed(self, symbol: str) -> Decimal | None:
        contract = await unless(Reason.UNLISTED, self._market.contract(symbol))
        return contract.size if contract else None

    def _recount(self, key: str, count: str) -> str | None:
        before = self._counts.pop(key, None)
        self._counts[key] = count
        if len(self._counts) > _REMEMBERED:
            del self._counts[next(iter(self._counts))]
        return before


def _ratio(money: Decimal, *factors: str | None) -> Decimal | None:
    for factor in map(optional, factors):
        if not factor:
            return None
        money /= factor
    return abs(money) or None


def _agree(implied: Decimal, size: Decimal) -> bool:
    return abs(implied / size - 1) <= _CLOSE


def _rescaled(listed: Decimal, implied: Decimal | None) -> Decimal:
    """Rescale a row from before or after a change of size, which is by a power of ten."""
    if implied is None:
        return listed
    size = listed.scaleb(round((implied / listed).log10()))
    return size if _agree(implied, size) else listed
