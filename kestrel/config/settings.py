"""config/kestrel.yaml, overridden by the environment, as in KESTREL_ADVISOR__MODEL.

A secret is any `SecretStr` field. It comes from the environment or a systemd credential alone.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, SecretStr

from kestrel.advisor.settings import AdvisorSettings, ShadowName, ShadowSettings
from kestrel.config.blocks import (
    AlertSettings,
    ApprovalSettings,
    ConsoleSettings,
    MonitorSettings,
    MqttSettings,
    TelegramSettings,
    WebhookSettings,
)
from kestrel.config.environment import overrides
from kestrel.config.home import Home
from kestrel.config.reader.draft import Draft
from kestrel.config.reader.mistakes import MistakesError, Place, mistake_at
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse
from kestrel.context.settings import ContextSettings
from kestrel.domain.fields import Section
from kestrel.domain.fills import PaperSettings
from kestrel.exchanges.settings import ExchangeSettings
from kestrel.lessons.settings import LessonSettings
from kestrel.market.universe import UniverseSettings
from kestrel.publiclog.settings import FeedSettings, StampSettings

_FEED = "KESTREL_FEED"


class Settings(Section):
    mode: Literal["paper", "testnet", "live"] = "paper"
    """Where orders go: to a simulated account, to the exchange's testnet, or to the exchange."""
    exchange: ExchangeSettings = ExchangeSettings()
    universe: UniverseSettings = UniverseSettings()
    paper: PaperSettings = PaperSettings()
    advisor: AdvisorSettings = AdvisorSettings()
    shadows: dict[ShadowName, ShadowSettings] = Field(default_factory=dict, max_length=10)
    """Further advisors, by name, that are asked and scored but never trade."""
    context: ContextSettings = ContextSettings()
    lessons: LessonSettings = LessonSettings()
    feed: FeedSettings = FeedSettings()
    console: ConsoleSettings = ConsoleSettings()
    stamps: StampSettings = StampSettings()
    alerts: AlertSettings = AlertSettings()
    approval: ApprovalSettings = ApprovalSettings()
    telegram: TelegramSettings = TelegramSettings()
    mqtt: MqttSettings = MqttSettings()
    webhook: WebhookSettings = WebhookSettings()
    monitor: MonitorSettings = MonitorSettings()


def load_settings(home: Home, environment: Mapping[str, str] = os.environ) -> Settings:
    """Raises InputError, with the `file:line` or the variable of each mistake."""
    return _load(home.settings_file, environment, skipped=())


def load_blocks(
    home: Home, names: Collection[str], environment: Mapping[str, str] = os.environ
) -> Settings:
    """The other blocks are left at their defaults, so that a mistake in them stops nothing."""
    return _load(home.settings_file, environment, skipped=Settings.model_fields.keys() - names)


def load_feed_settings(home: Home, environment: Mapping[str, str] = os.environ) -> FeedSettings:
    """The `feed` block alone, for a process that holds no secret and needs no other block."""
    own = {name: text for name, text in environment.items() if name.upper().startswith(_FEED)}
    return load_blocks(home, {"feed"}, own).feed


def secret_values(settings: BaseModel) -> tuple[str, ...]:
    """What a log must never show. The longest come first, as one may hold another."""
    return tuple(sorted(set(_secrets(settings)) - {""}, key=lambda text: (-len(text), text)))


def _load(path: Path, environment: Mapping[str, str], skipped: Collection[str]) -> Settings:
    draft, tree = Draft(), Node({}, Place(str(path), 1))
    try:
        tree = parse(_text(path), str(path), draft.mistakes) or tree
    except MistakesError as error:
        draft.give_up((), error)
    if isinstance(tree.value, dict):
        tree = Node({key: tree.value[key] for key in tree.value if key not in skipped}, tree.place)
    draft.add(tree, Settings)
    for override in overrides(Settings, environment, draft.mistakes, skipped):
        draft.add(override, Settings, secrets=True)
    return draft.finish(Settings)


def _text(path: Path) -> str:
    text = read_text(path)
    # A failed save leaves a blank file, and that must not quietly turn live trading into paper.
    if not text.strip():
        raise mistake_at(path, 1, "the file is empty: restore it, or write `mode: paper` in it")
    return text


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel):
        yield from _secrets(dict(value))
    elif isinstance(value, Collection) and not isinstance(value, str | bytes):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _secrets(part)


def load_publishing_settings(home: Home) -> FeedSettings:
    """The other blocks are not checked, so a `delay` added to one would count as unset."""
    feed, path = load_feed_settings(home), home.settings_file
    tree = parse(read_text(path), str(path), [])
    for name, block in tree.children().items() if tree else ():
        delay = block.children().get("delay")
        if name != "feed" and delay and isinstance(delay.value, str):
            message = f"`delay` stands under `{name}`, where it does nothing: move it under `feed`"
            raise mistake_at(path, delay.place.line, message)
    return feed
