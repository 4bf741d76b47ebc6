"""Counter-signal experiments: the mirror image of a signal, instead of it or beside it."""

from typing import Annotated, Any, Literal
from zlib import crc32

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from kestrel.domain.setup import Setup

MIRROR_SUFFIX = "_counter"
"""Names an experiment that runs beside its original, as in breakout_counter."""


def _one_of_three(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("this is neither true nor false: write one of them, or beside") from None


CounterSignal = Annotated[bool | Literal["beside"], WrapValidator(_one_of_three)]


def recorded_as(name: str, counter_signal: CounterSignal) -> dict[str, bool]:
    """The playbooks that a signal's setups are recorded under, and whether each is the mirror."""
    if counter_signal == "beside":
        return {name: False, name + MIRROR_SUFFIX: True}
    return {name: counter_signal}


def origin(setup: Setup) -> str:
    """The playbook whose signal it is."""
    return setup.playbook.removesuffix(MIRROR_SUFFIX) if setup.counter_signal else setup.playbook


def leads(setup: Setup) -> bool:
    """A symbol has one setup a cycle, so an experiment and its original each lead at half of the
    signals: by the toss of a coin that falls the same way in every run.
    """
    return setup.counter_signal == crc32(f"{setup.time} {setup.symbol}".encode()) % 2
