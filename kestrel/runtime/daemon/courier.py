"""Delivers alerts through Apprise, from a thread for each service, so that none holds up trading
or another service. What cannot be delivered waits, within a bound, and is tried again.
"""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from loguru import logger

from kestrel.domain.errors import InputError
from kestrel.runtime.daemon.settings import AlertSettings

if TYPE_CHECKING:
    from apprise import Apprise

MAX_WAITING = 200

# Discord takes 2,000 characters a message, and Apprise cuts what is longer.
_MESSAGE_CHARACTERS = 1800
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_PARTING_SECONDS = 5.0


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


@contextmanager
def open_couriers(settings: AlertSettings, title: str) -> Iterator[Callable[[str], None]]:
    """Yields the function that sends a message to every service, and returns at once."""
    couriers = [_Courier(service, title) for service in alert_services(settings)]

    def send(message: str) -> None:
        for courier in couriers:
            courier.take(message)

    try:
        yield send
    finally:
        deadline = time.monotonic() + _PARTING_SECONDS
        for courier in couriers:
            courier.dismiss()
        for courier in couriers:
            courier.join(max(0, deadline - time.monotonic()))


class _Courier(threading.Thread):
    def __init__(self, service: "Apprise", title: str) -> None:
        super().__init__(name=str(service[0].service_name), daemon=True)
        self._service, self._title = service, title
        self._waiting: deque[str] = deque()
        self._dropped = 0
        self._news = threading.Condition()
        self._dismissed = threading.Event()
        self.start()

    def take(self, message: str) -> None:
        with self._news:
            if len(self._waiting) == MAX_WAITING:
                self._waiting.popleft()
                self._dropped += 1
            self._waiting.append(message[:_MESSAGE_CHARACTERS])
            self._news.notify()

    def dismiss(self) -> None:
        with self._news:
            self._dismissed.set()
            self._news.notify()

    def run(self) -> None:
        while body := self._next_body():
            pause = _FIRST_PAUSE
            while not self._service.notify(body, self._title, body_format="text"):
                if pause == _FIRST_PAUSE:
                    logger.warning("An alert did not reach {}, and waits for it.", self.name)
                if self._dismissed.is_set():
                    return
                self._dismissed.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _next_body(self) -> str:
        """As many as fit go as one message: a burst must not meet the service's rate limit."""
        with self._news:
            self._news.wait_for(lambda: self._waiting or self._dismissed.is_set())
            body = f"({self._dropped} older alerts are only in the log.)" if self._dropped else ""
            self._dropped = 0
            while self._waiting and len(body) + len(self._waiting[0]) <= _MESSAGE_CHARACTERS:
                body += "\n" + self._waiting.popleft()
            return body.strip()
