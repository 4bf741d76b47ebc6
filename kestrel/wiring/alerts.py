"""Where alerts go: to the services that the settings name, or to a plain function."""

import logging
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from kestrel.config.daemon_settings import AlertSettings
from kestrel.domain.errors import InputError

if TYPE_CHECKING:
    from apprise import Apprise


class OnceAlerts:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self.faults: dict[str, str] = {}

    def fault(self, key: str, message: str) -> None:
        if key not in self.faults:
            self._tell(message)
        self.faults[key] = message

    def clear(self, key: str) -> None:
        self.faults.pop(key, None)

    def event(self, message: str) -> None:
        self._tell(message)


def alert_services(settings: AlertSettings) -> list["Apprise"]:
    """Raises InputError for a URL that Apprise cannot use, without quoting it."""
    urls = settings.urls.get_secret_value().split() if settings.urls else []
    if not urls:
        return []
    from apprise import Apprise, AppriseAsset

    # Its messages quote parts of a URL that no redaction can be sure to know.
    logging.getLogger("apprise").disabled = True
    services = []
    for number, url in enumerate(urls, 1):
        service = Apprise(asset=AppriseAsset(app_id="Kestrel", async_mode=False))
        if not service.add(url.strip(",")) and url != ",":
            scheme = re.match(r"\w{1,20}://|", url)
            raise InputError(
                f"alerts.urls: Apprise cannot use URL number {number} ({scheme and scheme[0]}...). "
                "Write it as in tgram://TOKEN/CHAT, discord://ID/TOKEN or mailtos://USER:PASS@HOST"
            )
        services += [service] if service else []
    return services
