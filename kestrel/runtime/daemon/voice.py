"""Opens the log and the alerts before all else, so that they can tell why a start failed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loguru import logger

from kestrel.domain.errors import InputError, KestrelError
from kestrel.runtime.daemon.alerting import DaemonAlerts
from kestrel.runtime.daemon.courier import open_couriers
from kestrel.runtime.daemon.logs import logging_to
from kestrel.runtime.daemon.redaction import redactor
from kestrel.runtime.home import Home
from kestrel.runtime.settings import Settings, secret_values


@contextmanager
def open_voice(home: Home, settings: Settings) -> Iterator[DaemonAlerts]:
    """Any exception in the block leaves it as a KestrelError that holds no secret."""
    redact = redactor(secret_values(settings))
    title = f"Kestrel {home.root.resolve().name} ({settings.mode})"
    with (
        logging_to(home.logs / "kestrel.log", redact),
        open_couriers(settings.alerts, title) as send,
    ):
        try:
            yield DaemonAlerts(send, redact)
        except Exception as error:
            failure = _explained(error)
            cause, to_mend = redact(str(failure)), isinstance(failure, InputError)
            # systemd tries again after all but an InputError, and the alert must not repeat.
            if to_mend or _first_failure(home):
                send(f"Kestrel is not running: {cause}")
            raise (InputError if to_mend else KestrelError)(cause) from None


def forget_failure(home: Home) -> None:
    with suppress(OSError):
        _marker(home).unlink()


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
        _marker(home).touch(exist_ok=False)
    except OSError:
        return False
    return True


def _marker(home: Home) -> Path:
    return home.state / "failed"
