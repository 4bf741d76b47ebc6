"""The daemon's log and alerts, for as long as it runs.

The log goes to standard error and to rotating files. Each message is redacted and kept on one line
as it is written, so that no caller can forget.
"""

import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from loguru import logger

from kestrel.config.home import Home
from kestrel.config.settings import Settings, secret_values
from kestrel.domain.errors import InputError, KestrelError
from kestrel.domain.text import one_line
from kestrel.integrations.alerts import DaemonAlerts, open_senders
from kestrel.system.redaction import Redact, redactor
from kestrel.system.systemd import is_journal

if TYPE_CHECKING:
    from loguru import Record

FILE_BYTES = 10_000_000
FILES_KEPT = 10

_STAMP = "{time:YYYY-MM-DDTHH:mm:ss.SSS!UTC}Z <level>{level: <7}</level> "
_SYSLOG_PRIORITY = {"CRITICAL": 2, "ERROR": 3, "WARNING": 4}


@contextmanager
def logging_to(file: Path, redact: Redact) -> Iterator[None]:
    with suppress(ValueError):
        logger.remove(0)  # loguru's own sink prints the values of variables, keys among them.
    form = partial(_format, redact)
    add = partial(logger.add, level="INFO", diagnose=False, backtrace=False)
    sinks = [add(sys.stderr, format=partial(form, is_journal(2)))]
    try:
        sinks.append(
            add(
                # loguru reads braces in a file's name as fields.
                str(file).replace("{", "{{").replace("}", "}}"),
                format=partial(form, False),
                rotation=FILE_BYTES,
                retention=FILES_KEPT,
                # The feed's user can enter this folder, and must not read this file.
                opener=lambda path, flags: os.open(path, flags, 0o600),
            )
        )
    except OSError as error:
        logger.error("{} cannot be written ({}), so this is the only log.", file, error.strerror)
    libraries = _Libraries(logging.WARNING)
    logging.getLogger().addHandler(libraries)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(libraries)
        for sink in sinks:
            logger.remove(sink)


class _Libraries(logging.Handler):
    """Brings in what libraries say through the standard library's logging."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "ERROR" if record.levelno >= logging.ERROR else "WARNING"
        logger.opt(exception=record.exc_info).log(level, "{}: {}", record.name, record.getMessage())


def _format(redact: Redact, for_journal: bool, record: "Record") -> str:
    """systemd's journal has its own time, and takes a priority before each line."""
    lines = [one_line(redact(record["message"]))]
    if record["exception"] and (error := record["exception"].value):
        # Indented, so that no line of an error's text can pass for an entry of the log.
        trace = redact("".join(traceback.format_exception(error)))
        lines += [f"    {one_line(line)}" for line in trace.rstrip().split("\n")]
    priority = f"<{_SYSLOG_PRIORITY.get(record['level'].name, 6)}>" if for_journal else ""
    record["extra"]["text"] = "\n".join(priority + line for line in lines)
    return ("" if for_journal else _STAMP) + "{extra[text]}\n"


@contextmanager
def open_alerts(home: Home, settings: Settings) -> Iterator[DaemonAlerts]:
    """Start the log and the alerts. Any exception leaves as a KestrelError with no secret."""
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
            told = os.path.lexists(home.failure_marker)
            try:
                if not to_fix:
                    home.failure_marker.touch()
            except OSError:
                to_fix = True
            if to_fix or not told:
                send(f"Kestrel is not running: {cause}")
            raise (InputError if to_fix else KestrelError)(cause) from None


def _explained(error: Exception) -> KestrelError:
    if isinstance(error, KestrelError):
        return error
    if isinstance(error, OSError) and error.filename:
        return KestrelError(f"{error.filename}: {error.strerror}")
    logger.opt(exception=error).error("A bug stops the daemon:")
    return KestrelError(f"a bug ({type(error).__name__}): see logs/kestrel.log")
