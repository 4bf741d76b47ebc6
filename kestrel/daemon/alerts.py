"""The daemon's alerts and their wording. Each is logged and sent; a fault that flaps is sent once.

Apprise delivers them from a thread for each service, so that none holds up trading or another
service. What cannot be delivered waits, within a bound, and outlasts a restart.
"""

import json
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

from kestrel.config.daemon_settings import AlertSettings
from kestrel.config.home import Home
from kestrel.config.settings import Settings, secret_values
from kestrel.daemon.logs import logging_to
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.market import price_text
from kestrel.domain.move import MoveCause, MoveState
from kestrel.domain.text import amount, one_line, shortened
from kestrel.domain.trade import Trade, TradeState
from kestrel.ops.fills import latest_exit_price
from kestrel.system.backoff import backoff
from kestrel.system.redaction import Redact, redactor
from kestrel.wiring.alerts import alert_services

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

    def event(self, message: str) -> None:
        self.report(message)

    def report(self, *lines: str) -> None:
        """Several lines as one message."""
        for line in lines:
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
    """Times, counts and request ids differ from one report of a fault to the next."""
    return re.sub(r"\w*\d\w*", "", message)


@contextmanager
def open_alerts(home: Home, settings: Settings) -> Iterator[DaemonAlerts]:
    """Any exception in the block leaves it as a KestrelError that holds no secret."""
    redact = redactor(secret_values(settings))
    title = f"Kestrel {home.root.resolve().name} ({settings.mode})"
    with (
        logging_to(home.logs / "kestrel.log", redact),
        open_senders(settings.alerts, title, home.state) as send,
    ):
        try:
            yield DaemonAlerts(send, redact)
        except Exception as error:
            failure = _explained(error)
            cause, to_fix = redact(str(failure)), isinstance(failure, InputError)
            # systemd tries again after all but an InputError, and the alert must not repeat.
            if to_fix or _first_failure(home):
                send(f"Kestrel is not running: {cause}")
            raise (InputError if to_fix else KestrelError)(cause) from None


def forget_failure(home: Home) -> None:
    with suppress(OSError):
        home.failure_marker.unlink()


def _explained(error: Exception) -> KestrelError:
    if isinstance(error, KestrelError):
        return error
    if isinstance(error, OSError) and error.filename:
        return KestrelError(f"{error.filename}: {error.strerror}")
    logger.opt(exception=error).error("A bug stops the daemon:")
    return KestrelError(f"a bug ({type(error).__name__}): see logs/kestrel.log")


def _first_failure(home: Home) -> bool:
    """An empty file, which even a full disk has room for."""
    try:
        home.failure_marker.touch(exist_ok=False)
    except OSError:
        return False
    return True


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
            for pause in backoff(_FIRST_PAUSE, _LONGEST_PAUSE):
                if self._service.notify(body, self._title, body_format="text"):
                    break
                if pause == _FIRST_PAUSE:
                    logger.warning("An alert did not reach {}, and waits for it.", self.name)
                if self._dismissed.is_set():
                    return
                self._dismissed.wait(pause)

    def _next_body(self) -> str:
        """As many as fit go as one message: a burst must not meet the service's rate limit."""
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
        """Without waiting for the disk, as this is on the order path. The log has each as well."""
        if self._file is None:
            return
        with suppress(OSError):
            if undelivered := [*self._sending, *self._waiting]:
                draft = self._file.with_suffix(".draft")
                draft.write_text(json.dumps(undelivered), encoding="ascii")
                draft.replace(self._file)
            else:
                self._file.unlink()


def _left_in(file: Path) -> list[str]:
    try:
        left = TypeAdapter(list[str]).validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return []
    return [(_EARLIER + text.removeprefix(_EARLIER))[:_MESSAGE_CHARACTERS] for text in left]


def decision_text(decision: Decision) -> str:
    setup, advice = decision.setup, decision.advice
    text = f"{setup.symbol} {setup.side} {setup.playbook}, score {setup.score}: {decision.outcome}"
    if why := decision.limit or (advice and advice.cause):
        text += f" ({why})"
    if advice and (ruling := advice.ruling):
        action = " to ".join(filter(None, (ruling.action, decision.switch_to)))
        text += f". {action} {ruling.score_delta:+d} at {ruling.confidence:.2f}: {ruling.reason}"
    if advice and advice.detail:
        text += f" [{advice.detail}]"
    return text


def trade_news(
    before: Trade, after: Trade, seq: int | None = None, decision: Decision | None = None
) -> list[str]:
    """What changed that is worth a message. A trade can fill and close between two looks."""
    plan, news = after.plan, []
    name = f"{plan.symbol} {plan.side}"
    number = f" Decision {seq}." if seq else ""
    terms = decision.instrument if decision else None
    entry = price_text(after.entry_price, terms)
    exit_ = price_text(latest_exit_price(before, after), terms)
    if after.state is TradeState.REJECTED:
        return [f"No entry in {name}: {after.detail}" + "." * bool(seq) + number]
    if after.quantity > before.quantity:
        part = f" of {amount(plan.quantity)}" if after.quantity < plan.quantity else ""
        news.append(
            f"Filled {name}: {amount(after.quantity)}{part} at {entry}, "
            f"stop-loss {amount(after.stop)}, take-profit {amount(plan.target)}."
            + number
            + (_grounds(decision) if decision and not before.quantity else "")
        )
    for move in after.moves:
        # An alarm has an alert of its own, and a trail would make one at every close.
        if move.state.settled and move not in before.moves and not move.alarm:
            if move.cause is MoveCause.TRAIL:
                logger.info("{}: {}.", name, move.text)
            elif move.stop or move.state is not MoveState.DONE:
                news.append(f"{name}: {move.text}.{number}")
    if after.state is TradeState.CLOSED:
        news.append(
            f"Closed {name} ({after.exit}) at {exit_}: "
            f"PnL {after.net:+.2f} USDT after costs.{number}"
        )
    elif after.exited_quantity > before.exited_quantity:
        news.append(f"Reduced {name} at {exit_}: {amount(after.held)} is left.{number}")
    return news


def _grounds(decision: Decision) -> str:
    """Why it was entered, and what doubt took away."""
    advice, verdict, text = decision.advice, decision.verdict, ""
    if decision.approves:
        text += f" The operator approved decision {decision.approves}."
    if verdict and ((flinch := verdict.flinch).stop_tighten_pct or flinch.position_scale < 1):
        text += (
            f" Flinch: {flinch.position_scale:.0%} of the size, and a stop-loss "
            f"{amount(flinch.stop_tighten_pct)}% closer, for {', '.join(flinch.risk_words)}."
        )
    if advice and advice.ruling:
        text += f" Reason: {shortened(advice.ruling.reason, 600)}"
    return text
