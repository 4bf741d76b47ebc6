"""Client order ids: a trade's id, a letter for the order's role, and a number.

They fit every exchange's rule, and they let its records say whose an order is and why it was
sent, when the journal cannot.
"""

import re
from enum import StrEnum

from kestrel.domain.trade import Exit


class Role(StrEnum):
    ENTRY = "e"
    STOP = "s"
    TARGET = "t"
    PARTIAL = "p"
    BRACKET = "b"
    """A stop and a target in one order, attached to the entry."""


_CLOSES = {
    Exit.STOP: "k",
    Exit.TARGET: "g",
    Exit.TIME: "m",
    Exit.OPERATOR: "o",
    Exit.SIGNAL: "n",
    Exit.ALARM: "a",
    Exit.UNPROTECTED: "u",
    Exit.OUTSIDE: "x",
    Exit.LIQUIDATION: "l",
    Exit.DELISTING: "d",
    Exit.END_OF_DATA: "z",
}
_EXITS = {letter: why for why, letter in _CLOSES.items()} | {
    Role.STOP: Exit.STOP,
    Role.TARGET: Exit.TARGET,
}
_OURS = re.compile(r"(kst[0-9a-f]{20})([a-z])([0-9]{1,8})")


def client_id(trade_id: str, role: Role | Exit, number: int = 0) -> str:
    """An `Exit` as the role names a market close for that reason."""
    return f"{trade_id}{_letter(role)}{number}"


def id_number(time: int) -> int:
    """A number for a client id that no earlier process has used."""
    return time // 1000 % 10**7


def trade_id_of(client_id: str) -> str | None:
    """The id of the trade, or None where the order is not Kestrel's."""
    match = _OURS.fullmatch(client_id)
    return match[1] if match else None


def exit_of(client_id: str) -> Exit | None:
    match = _OURS.fullmatch(client_id)
    return _EXITS.get(match[2]) if match else None


def number_of(client_id: str, role: Role | Exit) -> int | None:
    """None where the order is not Kestrel's, or has another role."""
    match = _OURS.fullmatch(client_id)
    return int(match[3]) if match and match[2] == _letter(role) else None


def _letter(role: Role | Exit) -> str:
    return _CLOSES[role] if isinstance(role, Exit) else role
