"""The alert that a failed daemon could not send itself. Settings and journal may both be broken."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kestrel.config.home import Home, daemon_pid
from kestrel.config.rule_files import load_rule_book
from kestrel.config.salvage import salvage_settings
from kestrel.config.settings import load_settings, secret_values
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.ports import Alerts
from kestrel.domain.text import one_line
from kestrel.execution.binding import Binding
from kestrel.integrations.alerts import alert_services
from kestrel.journal.database import read_journal
from kestrel.journal.live_trades import read_live_trades
from kestrel.system.redaction import redactor

_TO_FIX, _NO_CREDENTIALS = "2", "243"
_CAUSE_CHARACTERS = 1000
_LOCK_WAIT_MS = 1000


@contextmanager
def watched_start(home: Home) -> Iterator[None]:
    """Alert if the last start died without a word, as on a kill or a bug. This one may too."""

    def unmark() -> None:
        with suppress(OSError):
            home.start_marker.unlink()

    def stop(*_: object) -> None:
        unmark()
        os._exit(0)  # Nothing is open yet, and an import could swallow an exception.

    if os.path.lexists(home.start_marker):
        with suppress(Exception):  # Nothing may keep the daemon from its positions.
            alert_failure(home, starting=True)
    usual = signal.signal(signal.SIGTERM, stop)  # Until the daemon has its own handler.
    with suppress(OSError):
        home.start_marker.touch()
    try:
        yield
    except (KestrelError, OSError, KeyboardInterrupt):  # Each of these is told in another way.
        unmark()
        raise
    finally:
        signal.signal(signal.SIGTERM, usual)


def mark_started(home: Home, alerts: Alerts) -> None:
    """The daemon is up, so its next failure is news."""
    with suppress(OSError):
        home.start_marker.unlink(missing_ok=True)
        home.failure_marker.unlink()
        alerts.event("Kestrel is running again.")


def alert_failure(home: Home, starting: bool = False) -> str:
    """Says what was done. Raises InputError for no address, and KestrelError if none took it."""
    with suppress(OSError):
        if daemon_pid(home) is not None:
            return "The daemon is running, so nothing was sent."
    # systemd says how the daemon ended from version 251, and may call at every restart from 254.
    status = os.environ.get("MONITOR_EXIT_STATUS")
    restarts = starting or status not in (None, _TO_FIX, _NO_CREDENTIALS)
    if restarts and os.path.lexists(home.failure_marker):
        return "This failure has had its alert, so nothing was sent."
    settings, binding = salvage_settings(home), Binding.read(home)
    if not (services := alert_services(settings.alerts)):
        raise InputError("The daemon is down, and nobody was told: alerts.urls has no address.")
    cause = one_line(redactor(secret_values(settings))(_cause(home, status)))
    down = f"is down{', and systemd restarts it' if restarts else ' until you start it'}."
    state = (
        "died while starting, and tries again. It is down until you hear more."
        if starting
        else down
    )
    body = f"Kestrel {state}\n{_exposure(home, binding)}\n{cause[:_CAUSE_CHARACTERS]}"
    title = f"Kestrel {home.root.resolve().name}" + (f" ({binding.mode})" if binding else "")
    taken = [service.notify(body, title, body_format="text") for service in services]
    if not any(taken):
        raise KestrelError(f"No service of alerts.urls took this alert:\n{body}")
    if restarts:
        with suppress(OSError):
            home.failure_marker.touch()
    return f"Sent to {sum(map(bool, taken))} of {len(taken)} services:\n{body}"


def _cause(home: Home, status: str | None) -> str:
    if status == _NO_CREDENTIALS:
        return "Its secrets file in /etc/kestrel is missing, or cannot be read."
    try:
        load_settings(home)
        load_rule_book(home.rules)
    except (InputError, OSError) as error:
        return " ".join(str(error).split())
    ending = f" ({os.environ.get('MONITOR_SERVICE_RESULT', 'status')} {status})" if status else ""
    return f"Its log says why it ended{ending}."


def _exposure(home: Home, binding: Binding | None) -> str:
    if binding is None and not os.path.lexists(home.journal):
        return "It has no journal."
    try:
        with read_journal(home.journal, _LOCK_WAIT_MS) as database:
            plans = [live.trade.plan for live in read_live_trades(database)]
    except Exception:  # However the journal is damaged, the alert must go.
        return "Its journal cannot be read: look for open positions on the exchange."
    if not plans:
        return "No position is open."
    held = ", ".join(f"{plan.symbol} {plan.side}" for plan in plans)
    if binding and binding.mode == "paper":
        return f"Open in the dry run: {held}."
    return f"Open and not managed: {held}. Check each stop-loss on the exchange."
