"""config/kestrel.yaml, overridden by the environment, as in KESTREL_ADVISOR__MODEL."""

from typing import Literal

import yaml
from pydantic import ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.errors import InputError
from kestrel.domain.paper import PaperSettings
from kestrel.execution.settings import ExchangeSettings
from kestrel.learning.settings import LessonSettings
from kestrel.market.settings import UniverseSettings
from kestrel.runtime.home import Home
from kestrel.runtime.ops_settings import AlertSettings, MonitorSettings, MqttSettings
from kestrel.web.settings import FeedSettings


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KESTREL_", env_nested_delimiter="__", frozen=True, hide_input_in_errors=True
    )

    mode: Literal["paper", "testnet", "live"] = "paper"
    exchange: ExchangeSettings = ExchangeSettings()
    universe: UniverseSettings = UniverseSettings()
    paper: PaperSettings = PaperSettings()
    advisor: AdvisorSettings = AdvisorSettings()
    lessons: LessonSettings = LessonSettings()
    feed: FeedSettings = FeedSettings()
    alerts: AlertSettings = AlertSettings()
    mqtt: MqttSettings = MqttSettings()
    monitor: MonitorSettings = MonitorSettings()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def load_settings(home: Home) -> Settings:
    try:
        return Settings(**yaml.safe_load(home.settings_file.read_bytes()))
    except (OSError, yaml.YAMLError, ValidationError) as error:
        raise InputError(f"{home.settings_file}: {error}") from None
