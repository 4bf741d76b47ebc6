"""The base and the field types of everything that operators write in YAML."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    """A block of settings or rules. An unknown key is a mistake, and so is NaN."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )


def plain(number: Decimal) -> Decimal:
    """One spelling for each value, so that 15 and 15.0 hash and print alike."""
    return number.normalize() + 0


def symbol_name(text: str) -> str:
    """BTC, btcusdt, BTC/USDT, BTC/USDT:USDT and BTC-USDT-SWAP are all BTCUSDT."""
    match = re.fullmatch(r"([^\W_]+?)(?:[/_ -]?USDT(?:[:_]USDT|-SWAP|\.P)?)?", text.strip().upper())
    if match is None:
        raise ValueError(f"{text!r} is not a USDT perpetual: write it as BTCUSDT or BTC/USDT")
    return f"{match[1]}USDT"


def _without_percent_sign(value: Any) -> Any:
    return value.strip().removesuffix("%").strip() if isinstance(value, str) else value


Number = Annotated[Decimal, Field(allow_inf_nan=False), AfterValidator(plain)]
Percent = Annotated[Number, BeforeValidator(_without_percent_sign)]
Symbol = Annotated[str, AfterValidator(symbol_name)]
