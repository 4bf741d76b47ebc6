"""The mode, exchange and account that a home serves, and the lock that gives an account one home.

The journal has the binding, and state/binding.json a copy, so that an open position can be reached
with the settings broken, the journal lost, or both.
"""

import hashlib
import socket
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.errors import InputError
from kestrel.exchanges.port import ANY_DEMO_ACCOUNT
from kestrel.exchanges.settings import ExchangeSettings
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.system.files import write_whole

_PROPERTIES = {"mode": "mode", "exchange": "exchange.id", "account": "account", "key": "key"}
"""By field: its name in the journal."""
_IN_THE_COPY = {"base_url", "timeframe"}


class Binding(BaseModel, frozen=True):
    mode: str
    exchange: str
    account: str | None = None
    key: str | None = None
    """The fingerprint of a key that the exchange has shown to be the account's."""
    base_url: str | None = None
    timeframe: str | None = None

    @classmethod
    def in_journal(cls, database: Database) -> "Binding | None":
        stored = {field: database.get_property(key) for field, key in _PROPERTIES.items()}
        return cls.model_validate(stored) if stored["mode"] and stored["exchange"] else None

    @classmethod
    def read(cls, home: Home) -> "Binding | None":
        with suppress(OSError, ValidationError):
            return cls.model_validate_json(home.binding.read_bytes())
        return None


def bind_home(home: Home, journal: Journal, settings: Settings, account: str | None) -> None:
    """Store what the home belongs to, no later than a first trade. The copy may fail."""
    mode, exchange = settings.mode, settings.exchange
    key, rest = account and fingerprint(exchange), exchange.model_dump(include=_IN_THE_COPY)
    bound = Binding(mode=mode, exchange=exchange.id, account=account, key=key, **rest)
    for field, name in _PROPERTIES.items():
        if (value := getattr(bound, field)) not in (None, journal.database.get_property(name)):
            journal.database.set_property(name, value)
    journal.save()
    if bound != Binding.read(home):
        with suppress(OSError):
            write_whole(home.binding, bound.model_dump_json().encode(), 0o600)


def fingerprint(exchange: ExchangeSettings) -> str:
    key = exchange.api_key.get_secret_value() if exchange.api_key else ""
    return hashlib.sha256(key.encode()).hexdigest()


class AccountInUseError(InputError):
    """Another home's daemon on this machine has the account."""


def lock_account(settings: Settings, account: str) -> socket.socket:
    """Hold a name among Linux's abstract sockets, which nothing connects to, until it is closed.

    Unlike a file it is shared by all users and by systemd's sandboxes, and ends with its process.
    """
    exchange, lock = settings.exchange, socket.socket(socket.AF_UNIX)
    whose = fingerprint(exchange) if account == ANY_DEMO_ACCOUNT else account
    place = f"{settings.mode} {exchange.id} {exchange.base_url} {whose}"
    try:
        lock.bind(f"\0kestrel-{hashlib.sha256(place.encode()).hexdigest()}")
    except OSError:
        lock.close()
        raise AccountInUseError(
            f"Another Kestrel on this machine trades account {account}, and two would double "
            "each position: stop one, or give each home a sub-account of its own."
        ) from None
    return lock
