"""The daemon's alerts and their wording. Each is logged and sent; a fault that flaps is sent once.

Apprise delivers them from a thread for each service, so that none holds up trading or another
service. What cannot be delivered waits, within a bound, and outlasts a restart.
"""

import json
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from loguru import logger
from pydantic import TypeAdapter, ValidationError

from kestrel.config.settings import AlertSettings
from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line, without_links
from kestrel.system.clock import backoff
from kestrel.system.files import drafted
from kestrel.system.redaction import Redact

if TYPE_CHECKING:
    from apprise import Apprise

SETTLE_SECONDS = 300
"""How long a fault must stay away before the operator hears that it is resolved."""
MAX_WAITING = 200

# Discord takes 2,000 characters a message, and Apprise cuts what is longer.
_MESSAGE_CHARACTERS = 1800
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_SHUTDOWN_SECONDS = 5.0
_EARLIER = "(Before the restart) "


class DaemonAlerts:
    def __init__(
        self,
        send: Callable[[str], None],
        redact: Redact,
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        self._send, self._redact, self._timer = send, redact, timer
        self.faults: dict[str, str] = {}
        self._told: dict[str, str] = {}
        self._cleared: dict[str, float] = {}

    def fault(self, key: str, message: str) -> None:
        standing = key in self.faults
        self.faults[key] = message = self._safe(" ".join(message.split()))
        if standing:
            return
        logger.error("{}", message)
        self._cleared.pop(key, None)
        if key not in self._told or _gist(self._told[key]) != _gist(message):
            self._told[key] = message
            self._send(f"Fault: {message}")

    def clear(self, key: str) -> None:
        if (message := self.faults.pop(key, None)) is not None:
            logger.info("Resolved: {}", message)
            self._cleared[key] = self._timer()

    def event(self, message: str, *more: str) -> None:
        """Any further lines go in the same message."""
        for line in (lines := (message, *more)):
            logger.info("{}", line)
        self._send("\n".join(map(self._safe, lines)))

    def settle(self) -> None:
        """Report as resolved the faults that have stayed away."""
        for key, cleared in list(self._cleared.items()):
            if self._timer() - cleared >= SETTLE_SECONDS:
                del self._cleared[key]
                self._send(f"Resolved: {self._told.pop(key)}")

    def _safe(self, message: str) -> str:
        return one_line(self._redact(message))


def _gist(message: str) -> str:
    """The message without its times, counts and request ids, which differ at each report."""
    return re.sub(r"\w*\d\w*", "", message)


@contextmanager
def open_senders(
    settings: AlertSettings, title: str, folder: Path | None = None
) -> Iterator[Callable[[str], None]]:
    """Yields the function that sends a message to every service, and returns at once.

    What is not yet delivered is kept in `folder`, by the service's place in the list. So a URL
    that is corrected gets what waited for it.
    """
    senders = [
        _AlertSender(service, title, folder / f"alerts-{number}.json" if folder else None)
        for number, service in enumerate(alert_services(settings), 1)
    ]

    def send(message: str) -> None:
        for sender in senders:
            sender.take(message)

    try:
        yield send
    finally:
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for sender in senders:
            sender.dismiss()
        for sender in senders:
            sender.join(max(0, deadline - time.monotonic()))


class _AlertSender(threading.Thread):
    def __init__(self, service: "Apprise", title: str, file: Path | None) -> None:
        super().__init__(name=str(service[0].service_name), daemon=True)
        self._service, self._title, self._file = service, title, file
        self._waiting = deque(_left_in(file) if file else ())
        self._sending: list[str] = []
        self._dropped = 0
        self._news = threading.Condition()
        self._dismissed = threading.Event()
        self.start()

    def take(self, message: str) -> None:
        with self._news:
            if len(self._waiting) >= MAX_WAITING:
                self._waiting.popleft()
                self._dropped += 1
            self._waiting.append(message[:_MESSAGE_CHARACTERS])
            self._keep()
            self._news.notify()

    def dismiss(self) -> None:
        with self._news:
            self._dismissed.set()
            self._news.notify()

    def run(self) -> None:
        while body := self._next_body():
            body = without_links(body) if "Telegram" in self.name else body
            for pause in backoff(_FIRST_PAUSE, _LONGEST_PAUSE):
                if self._service.notify(body, self._title, body_format="text"):
                    break
                if pause == _FIRST_PAUSE:
                    logger.warning("An alert did not reach {}, and waits for it.", self.name)
                if self._dismissed.is_set():
                    return
                self._dismissed.wait(pause)

    def _next_body(self) -> str:
        """Join as many waiting alerts as fit in one message, to stay under the rate limit."""
        with self._news:
            if self._sending:
                self._sending = []
                self._keep()
            self._news.wait_for(lambda: self._waiting or self._dismissed.is_set())
            body = f"({self._dropped} older alerts are only in the log.)" if self._dropped else ""
            self._dropped = 0
            while self._waiting and len(body) + len(self._waiting[0]) <= _MESSAGE_CHARACTERS:
                self._sending.append(self._waiting.popleft())
                body += "\n" + self._sending[-1]
            return body.strip()

    def _keep(self) -> None:
        """Save the unsent alerts without syncing, as this is on the order path."""
        if self._file is None:
            return
        with suppress(OSError):
            if undelivered := [*self._sending, *self._waiting]:
                with drafted(self._file) as draft:
                    draft.write_text(json.dumps(undelivered), encoding="ascii")
            else:
                self._file.unlink()


def _left_in(file: Path) -> list[str]:
    try:
        left = TypeAdapter(list[str]).validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return []
    return [(_EARLIER + text.removeprefix(_EARLIER))[:_MESSAGE_CHARACTERS] for text in left]


def alert_services(settings: AlertSettings) -> list["Apprise"]:
    """One service for each URL. Raises InputError for a bad one, without quoting it."""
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
