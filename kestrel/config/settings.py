"""config/kestrel.yaml, overridden by the environment, as in KESTREL_ADVISOR__MODEL.

A secret is any `SecretStr` field. It comes from the environment or a systemd credential alone.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from kestrel.advisor.settings import AdvisorSettings, ReaderSettings, ShadowName, ShadowSettings
from kestrel.config.environment import overrides
from kestrel.config.home import Home
from kestrel.config.reader.draft import Draft
from kestrel.config.reader.mistakes import Mistake, MistakesError, Place, mistake_at
from kestrel.config.reader.text import read_text
from kestrel.config.reader.tree import Node, parse
from kestrel.context.settings import ContextSettings
from kestrel.domain.errors import InputError
from kestrel.domain.fields import Section, raise_faults, web_address
from kestrel.domain.fills import PaperSettings
from kestrel.domain.times import MINUTE, parse_span
from kestrel.exchanges.settings import ExchangeSettings
from kestrel.lessons.settings import LessonSettings
from kestrel.market.universe import UniverseSettings
from kestrel.publiclog.settings import FeedSettings, StampSettings

_SHORTEST_SECRET = 16
_FEED = "KESTREL_FEED"


class AlertSettings(Section):
    urls: SecretStr | None = None
    """Apprise URLs (Telegram, Discord, e-mail and more), with spaces or line breaks between."""
    heartbeat_url: SecretStr | None = None
    """Fetched while the daemon makes progress, so that an outside monitor notices silence."""
    heartbeat_seconds: float = Field(default=60, gt=0)
    """The pause between two heartbeats."""

    @field_validator("heartbeat_url")
    @classmethod
    def _is_http(cls, url: SecretStr | None) -> SecretStr | None:
        return url and SecretStr(web_address(url.get_secret_value().strip()))


class ApprovalSettings(Section):
    minutes: int = Field(default=30, ge=1, le=24 * 60)
    """How long an escalated setup can be approved."""

    @property
    def within(self) -> int:
        return self.minutes * MINUTE


class MqttSettings(Section):
    host: str | None = None
    """The broker's name or address. MQTT is off without one."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """Left out, it is 8883 with TLS and 1883 without."""
    tls: bool = True
    """Encrypt, and check the broker's certificate and name."""
    ca_file: Path | None = None
    """A certificate authority to trust instead of the system's. Relative to the home."""
    username: str | None = None
    """The account on the broker."""
    password: SecretStr | None = None
    """That account's password."""
    prefix: str | None = None
    """What every topic begins with. Left out, it is kestrel/ and the name of the home's folder."""

    @field_validator("host")
    @classmethod
    def _is_bare(cls, host: str | None) -> str | None:
        if host and ("/" in host or "@" in host or host.count(":") == 1):
            raise ValueError("write only the name, as in broker.lan; `port` and `tls` say the rest")
        return host

    @field_validator("prefix")
    @classmethod
    def _is_a_topic(cls, prefix: str | None) -> str | None:
        if prefix and (set(prefix) & set("+#") or not prefix.isprintable()):
            raise ValueError("a topic cannot hold +, # or a control character")
        return prefix and prefix.rstrip("/")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.host and self.password and not self.username:
            raise ValueError("a password needs a `username`")
        if self.ca_file and not self.tls:
            raise ValueError("`ca_file` has no effect without TLS: set `tls: true` or remove it")
        return self


class TelegramSettings(Section):
    chat: int | None = None
    """The id of the one chat that is heard. Telegram's commands are off without one."""
    users: tuple[int, ...] = ()
    """The ids of those who are heard in it."""
    token: SecretStr | None = None
    """The bot's, from @BotFather."""
    url: str = "https://api.telegram.org"
    """Of the Bot API."""

    @field_validator("url")
    @classmethod
    def _keeps_the_token(cls, url: str) -> str:
        if not re.fullmatch(r"https://\S+|http://(127\.0\.0\.1|localhost)(:\d+)?(/\S*)?", url):
            raise ValueError("must begin with https://, unless it is on this machine")
        return url

    @model_validator(mode="after")
    def _names_both(self) -> Self:
        if bool(self.chat) != bool(self.users):
            raise ValueError("give both `chat` and `users`, as in `users: [123456789]`")
        return self

    def required_token(self) -> str:
        """The token, or InputError. It is not checked on loading: only the daemon has secrets."""
        token = self.token.get_secret_value() if self.token else ""
        if not re.fullmatch(r"[0-9]+:[A-Za-z0-9_-]+", token):
            raise InputError(
                "telegram.chat is set, so KESTREL_TELEGRAM__TOKEN needs the bot's token, "
                "as in 123456:ABC-def"
            )
        return token


class WebhookSettings(Section):
    port: int | None = Field(default=None, ge=1, le=65535)
    """Where signals and a gated bot's questions are taken in. The webhook is off without one."""
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address that it listens on, such as 172.17.0.1 for a bot in Docker. It has no TLS."""
    secret: SecretStr | None = None
    """What each message must give as `secret`: 16 characters or more."""

    def required_secret(self) -> str:
        """The secret, or InputError. It is not checked on loading: only the daemon has secrets."""
        secret = self.secret.get_secret_value() if self.secret else ""
        if len(secret) < _SHORTEST_SECRET:
            raise InputError(
                f"webhook.port is set, so KESTREL_WEBHOOK__SECRET needs {_SHORTEST_SECRET} "
                "characters or more: `openssl rand -hex 16` makes one"
            )
        return secret


class MonitorSettings(Section):
    port: int = Field(default=0, ge=0, le=65535)
    """Of /healthz and /metrics, on 127.0.0.1. 0 takes a free one, which `kestrel status` shows."""


class ConsoleSettings(Section):
    port: int = Field(default=8750, ge=0, le=65535)
    """Where `kestrel console` listens, on 127.0.0.1. 0 takes a free one."""
    hosts: tuple[str, ...] = ()
    """Names under which a proxy of yours serves it over HTTPS, such as bot.example.ts.net."""

    @field_validator("hosts")
    @classmethod
    def _are_bare(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[A-Za-z0-9.-]{1,253}(:[0-9]{1,5})?", host) for host in hosts):
            raise ValueError("write only names, as in bot.example.org or bot.example.org:8443")
        return tuple(host.lower().removesuffix(":443") for host in hosts)


class Settings(Section):
    mode: Literal["paper", "testnet", "live"] = "paper"
    """Where orders go: to a simulated account, to the exchange's testnet, or to the exchange."""
    exchange: ExchangeSettings = ExchangeSettings()
    universe: UniverseSettings = UniverseSettings()
    paper: PaperSettings = PaperSettings()
    advisor: AdvisorSettings = AdvisorSettings()
    reader: ReaderSettings = ReaderSettings()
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

    @property
    def news_reader(self) -> ReaderSettings | None:
        """The model that reads the news: `reader`, or else the advisor's. None without either."""
        return self.reader.beside(self.advisor)

    @model_validator(mode="after")
    def _cost_can_be_counted(self) -> Self:
        reader = self.reader
        if self.advisor.budget.cost is not None and reader.dialect.hosted and not reader.prices:
            why = "`advisor.budget.cost` needs `input_price` and `output_price` for this model"
            raise_faults([(("reader",), why)])
        return self


def load_settings(home: Home, environment: Mapping[str, str] = os.environ) -> Settings:
    """Read the settings. Raises InputError, with the `file:line` or variable of each mistake."""
    return load_blocks(home, Settings.model_fields, environment)


def load_blocks(
    home: Home, names: Collection[str], environment: Mapping[str, str] = os.environ
) -> Settings:
    """Load the named blocks. The rest keep their defaults, so a mistake in them stops nothing."""
    path, skipped = home.settings_file, Settings.model_fields.keys() - names
    draft, tree = Draft(), Node({}, Place(str(path), 1))
    try:
        tree = _read(path, draft.mistakes)
    except MistakesError as error:
        draft.give_up((), error)
    if isinstance(tree.value, dict):
        tree = Node({key: tree.value[key] for key in tree.value if key not in skipped}, tree.place)
    draft.add(tree, Settings)
    for override in overrides(Settings, environment, draft.mistakes, skipped):
        draft.add(override, Settings, secrets=True)
    return draft.finish(Settings)


def load_publishing_settings(
    home: Home, environment: Mapping[str, str] = os.environ
) -> FeedSettings:
    """The `feed` block alone, with the longer of the file's delay and the environment's.

    No secret is read. A `delay` under any other block is refused, as it would count as unset.
    """
    own = {name: text for name, text in environment.items() if name.upper().startswith(_FEED)}
    feed, in_file = (load_blocks(home, {"feed"}, variables).feed for variables in (own, {}))
    path = home.settings_file
    for name, block in _read(path, []).children().items():
        delay = block.children().get("delay")
        if name != "feed" and delay and isinstance(delay.value, str):
            message = f"`delay` stands under `{name}`, where it does nothing: move it under `feed`"
            raise mistake_at(path, delay.place.line, message)
    delays = filter(None, (feed.delay, in_file.delay))
    return feed.model_copy(update={"delay": max(delays, key=parse_span, default=None)})


def secret_values(settings: BaseModel) -> tuple[str, ...]:
    """The secrets that a log must never show, longest first, as one may hold another."""
    return tuple(sorted(set(_secrets(settings)) - {""}, key=lambda text: (-len(text), text)))


def _read(path: Path, mistakes: list[Mistake]) -> Node:
    text = read_text(path)
    # A failed save leaves a blank file, and that must not quietly turn live trading into paper.
    if not text.strip():
        raise mistake_at(path, 1, "the file is empty: restore it, or write `mode: paper` in it")
    return parse(text, str(path), mistakes) or Node({}, Place(str(path), 1))


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel):
        yield from _secrets(dict(value))
    elif isinstance(value, Collection) and not isinstance(value, str | bytes):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _secrets(part)
