"""A strategy's plan: its stop-loss, exits and size. Playbooks and outside strategies share it."""

import re
from collections.abc import Iterator
from decimal import Context, Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kestrel.domain.fields import Percent, Section, raise_faults
from kestrel.domain.market import to_decimal
from kestrel.domain.setup import Setup, Side
from kestrel.scanner.counter_signal import CounterSignal, recorded_as

STOP_KEYS = ("stop", "stop_pct", "stop_atr")
TARGET_KEYS = ("target", "target_pct", "reward_ratio")
DEFAULT_SCORE = 90
"""Over the shipped threshold, so that a yes trades unless the advisor marks it well down."""

_USUAL_STOP_ATR = _USUAL_REWARD_RATIO = 2
_DISTANCE = Context(prec=5)


def _on_one_line(value: Any) -> Any:
    """Join a text's lines, so that wrapping it changes no hash."""
    if not isinstance(value, str | int | float):
        return value
    text = " ".join(str(value).split())
    return text.lower() if text.lower() in ("none", "signal") else text


def _whole_minutes(key: Any) -> Any:
    if not re.fullmatch("0|[1-9][0-9]{0,6}", str(key)):
        raise ValueError("a step begins at a whole number of minutes: write {0: 10, 60: 5}")
    return key


Text = Annotated[str, BeforeValidator(_on_one_line)]
_Minutes = Annotated[int, BeforeValidator(_whole_minutes)]
_Gain = Annotated[Percent, Field(ge=-100, le=1e6)]
_Roi = Annotated[dict[_Minutes, _Gain], AfterValidator(lambda roi: dict(sorted(roi.items())))]


class Plan(Section):
    stop: Text | None = None
    """The stop-loss's price: an expression in a playbook, or `signal` where each carries one."""
    stop_pct: Percent | None = Field(default=None, gt=0, le=50)
    """The stop-loss's distance, as a percentage of the entry."""
    stop_atr: float | None = Field(default=None, ge=0.1, le=20)
    """The stop-loss's distance, in hourly ATRs."""
    target: Text | None = None
    """The take-profit's price, given as `stop` is. With `none`, there is no take-profit."""
    target_pct: Percent | None = Field(default=None, gt=0, le=1000)
    """The take-profit's distance, as a percentage of the entry."""
    reward_ratio: float | None = Field(default=None, ge=0.1, le=20)
    """The take-profit's distance, in stop-loss distances."""
    roi: _Roi = Field(default_factory=dict, max_length=50)
    """Minutes held, to the percentage gain that then closes the position: {0: 10, 60: 5}."""
    max_holding_hours: Annotated[float, Field(ge=0.01, le=100_000)] | Literal["none"] | None = None
    """Left out, a strategy with exits of its own has no time limit, and others the account's."""
    risk_per_trade_pct: Percent | None = Field(default=None, gt=0, le=10)
    """Its own. The account's is the most."""
    max_positions: int | None = Field(default=None, ge=0, le=100)
    """Its own, open at once. The account's is the most."""
    about: Annotated[Text, Field(max_length=300)] = ""
    """A sentence for the model on what the strategy does."""
    counter_signal: CounterSignal = False
    """An experiment: trade the mirror image of the signal, instead of it or `beside` it."""

    @model_validator(mode="after")
    def _names_each_exit_once(self) -> Self:
        raise_faults(
            ((key,), f"`{written[0]}` already sets this: remove one of the two")
            for written in map(self.written, (STOP_KEYS, TARGET_KEYS))
            for key in written[1:]
        )
        return self

    def written(self, keys: tuple[str, ...]) -> list[str]:
        return [key for key in keys if getattr(self, key) is not None]

    @property
    def has_own_exits(self) -> bool:
        """Then it gets no take-profit and no time limit that it did not write."""
        return bool(self.roi) or self.target == "none"

    @property
    def time_limit(self) -> float | Literal["none"] | None:
        """In hours. None where the account's holds."""
        return self.max_holding_hours or ("none" if self.has_own_exits else None)

    @property
    def target_in_r(self) -> float | None:
        """The take-profit's distance in stop-loss distances, where the plan fixes that."""
        usual = not (self.has_own_exits or self.written(TARGET_KEYS))
        return _USUAL_REWARD_RATIO if usual else self.reward_ratio

    def stop_distance(self, entry: Decimal, atr_pct: float) -> Decimal:
        """How far the stop-loss is, where no price is given for it."""
        if self.stop_pct:
            return entry * self.stop_pct / 100
        atr = entry * to_decimal(atr_pct) / 100
        return _DISTANCE.multiply(atr, to_decimal(self.stop_atr or _USUAL_STOP_ATR))

    def setups(
        self,
        name: str,
        side: Side,
        entry: Decimal,
        stop: Decimal,
        target: Decimal | None,
        **rest: Any,
    ) -> Iterator[Setup]:
        """A signal's setup under this plan, its mirror image, or both. Some may be `unsound`.

        `rest` has the fields of `Setup` that no plan changes.
        """
        risk = (entry - stop) * side.sign
        reward = self._reward(entry, risk, None if target is None else (target - entry) * side.sign)
        for playbook, mirrored in recorded_as(name, self.counter_signal).items():
            traded = side.opposite if mirrored else side
            yield Setup(
                side=traded,
                playbook=playbook,
                counter_signal=mirrored,
                entry=entry,
                stop=entry - risk * traded.sign,
                target=None if reward is None else entry + reward * traded.sign,
                about=self.about,
                roi=tuple(self.roi.items()),
                max_holding_hours=self.time_limit,
                risk_per_trade_pct=self.risk_per_trade_pct,
                max_positions=self.max_positions,
                **rest,
            )

    def _reward(self, entry: Decimal, risk: Decimal, signalled: Decimal | None) -> Decimal | None:
        rewards = []
        if signalled is not None:
            rewards.append(signalled)
        elif self.target_pct:
            rewards.append(entry * self.target_pct / 100)
        elif ratio := self.target_in_r:
            rewards.append(abs(risk) * to_decimal(ratio))
        # The table's highest gain closes the position at any time, so it can rest on the exchange.
        if 0 in self.roi and 0 < (highest := max(self.roi.values())) < 100:
            rewards.append(entry * highest / 100)
        return min(rewards, default=None)


def unsound(setup: Setup) -> Literal["stop-loss", "take-profit"] | None:
    """The exit that is on the wrong side of the entry, or at or under zero."""
    if setup.stop <= 0 or (setup.entry - setup.stop) * setup.side.sign <= 0:
        return "stop-loss"
    target = setup.target
    if target is not None and (target <= 0 or (target - setup.entry) * setup.side.sign <= 0):
        return "take-profit"
    return None
