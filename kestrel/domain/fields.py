"""The base and the field types of everything that operators write in YAML."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import InitErrorDetails

from kestrel.domain.errors import InputError
from kestrel.domain.symbols import read_pair

Fault = tuple[tuple[str | int, ...], str]
"""The keys that lead to a value, and what is wrong with it."""

_LARGEST_EXPONENT = 30


class Section(BaseModel):
    """A block of settings or rules. An unknown key is a mistake, and so is NaN.

    A key's docstring goes into the editors' schemas and the manual.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the model without values cached from the old fields, such as a rule book's hash."""
        copy = super().model_copy(update=update, deep=deep)
        for cached in copy.__dict__.keys() - type(self).model_fields.keys():
            del copy.__dict__[cached]
        return copy


def raise_faults(faults: Iterable[Fault], earlier: ValidationError | None = None) -> None:
    """Raise several faults from a validator at once, each at the value that it is about."""
    errors: list[Any] = earlier.errors() if earlier else []
    errors += [
        InitErrorDetails(type="value_error", loc=keys, input=None, ctx={"error": ValueError(text)})
        for keys, text in faults
    ]
    if errors:
        raise ValidationError.from_exception_data("values", errors)


def plain(number: Decimal) -> Decimal:
    """One spelling for each value, so that 15 and 15.0 hash and print alike."""
    return number.normalize() + 0


def symbol_name(text: str) -> str:
    """BTC, btcusdt, BTC/USDT, BTC/USDT:USDT and BTC-USDT-SWAP are all BTCUSDT."""
    pair = read_pair(text)
    if pair is None or pair.quote not in ("", "USDT"):
        fix = f"{pair.base} for {text}" if pair and pair.in_dollars else "it as BTCUSDT or BTC/USDT"
        raise ValueError(f"{text!r} is not a USDT perpetual: write {fix}")
    return pair.symbol


def read_symbol(text: str) -> str:
    """`symbol_name` for what an operator typed. Raises InputError."""
    try:
        return symbol_name(text)
    except ValueError as error:
        raise InputError(str(error)) from None


def whole_number(name: str, text: str) -> int:
    """Parse a number from an address or a form. Raises InputError, which calls it `name`."""
    if not re.fullmatch(r"[0-9]{1,15}", text.strip()):
        raise InputError(f"{name} must be a whole number, not {text[:40]!r}")
    return int(text)


def _of_sane_size(number: Decimal) -> Decimal:
    if number and abs(number.adjusted()) > _LARGEST_EXPONENT:
        raise ValueError("this number is far too large or too small: check its exponent")
    return plain(number)


def _share_of_one(value: Any) -> Any:
    if isinstance(value, str) and value.strip().endswith("%"):
        with suppress(ArithmeticError):
            return Decimal(_without_percent_sign(value)) / 100
    return value


def _without_percent_sign(value: Any) -> Any:
    return value.strip().removesuffix("%").strip() if isinstance(value, str) else value


def web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+\S*", text, re.IGNORECASE):
        raise ValueError("write the whole address, with its https:// or http:// and no space")
    return text


Address = Annotated[str, AfterValidator(web_address)]
Number = Annotated[Decimal, Field(allow_inf_nan=False), AfterValidator(_of_sane_size)]
PERCENT_SIGN = BeforeValidator(_without_percent_sign)
"""Marks a percentage, which may be written with its sign: 15 or 15%."""
Percent = Annotated[Number, PERCENT_SIGN]
AS_SHARE = BeforeValidator(_share_of_one)
"""Marks a share of one, which may also be written as a percentage: 0.9 or 90%."""
Share = Annotated[Number, AS_SHARE]
Symbol = Annotated[str, AfterValidator(symbol_name)]


def read_price(text: str) -> Decimal | None:
    """Parse a stop-loss as an operator types it. None means break-even."""
    if text.lower().replace("_", "").replace("-", "") == "breakeven":
        return None
    try:
        return TypeAdapter[Decimal](Annotated[Number, Field(gt=0)]).validate_python(text)
    except ValidationError:
        raise InputError(
            f"{text[:40]!r} is not a price: write one such as 64250.5, with no commas, "
            "or break-even"
        ) from None


def read_share(text: str) -> Decimal:
    """Parse a share of a position as an operator types it."""
    try:
        return TypeAdapter[Decimal](Annotated[Share, Field(gt=0, le=1)]).validate_python(text)
    except ValidationError:
        raise InputError(
            f"{text!r} is not a share of the position: write half as 0.5 or 50%"
        ) from None
