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
from kestrel.system.files import write_whole


class Binding(BaseModel, frozen=True):
    mode: str
    exchange: str
    account: str | None = None
    key: str | None = None
    """The fingerprint of a key that the exchange has shown to be the account's."""
    base_url: str | None = None

    @classmethod
    def of(cls, settings: Settings, account: str | None) -> "Binding":
        exchange = settings.exchange
        return cls(
            mode=settings.mode,
            exchange=exchange.id,
            account=account,
            key=account and fingerprint(exchange),
            base_url=exchange.base_url,
        )

    @classmethod
    def in_journal(cls, database: Database) -> "Binding | None":
        names = "mode", "exchange.id", "account", "key"
        mode, exchange, account, key = (database.get_property(name) for name in names)
        if not (mode and exchange):
            return None
        return cls(mode=mode, exchange=exchange, account=account, key=key)

    @classmethod
    def read(cls, home: Home) -> "Binding | None":
        try:
            return cls.model_validate_json(home.binding.read_bytes())
        except (OSError, ValidationError):
            return None

    def write(self, home: Home) -> None:
        """A copy that cannot be written stops nothing."""
        if self != self.read(home):
            with suppress(OSError):
                write_whole(home.binding, self.model_dump_json().encode(), 0o600)

    def same_account(self, other: "Binding") -> bool:
        mine = self.mode, self.exchange, self.account
        return mine == (other.mode, other.exchange, other.account)


def fingerprint(exchange: ExchangeSettings) -> str:
    key = exchange.api_key.get_secret_value() if exchange.api_key else ""
    return hashlib.sha256(key.encode()).hexdigest()


class AccountInUseError(InputError):
    """Another home's daemon on this machine has the account."""


class AccountLock:
    """A name among Linux's abstract sockets, which nothing connects to.

    Unlike a file it is shared by all users and by systemd's sandboxes, and ends with its process.
    """

    def __init__(self) -> None:
        self._socket: socket.socket | None = None

    def take(self, settings: Settings, account: str) -> None:
        if self._socket:
            return
        exchange = settings.exchange
        whose = fingerprint(exchange) if account == ANY_DEMO_ACCOUNT else account
        place = f"{settings.mode} {exchange.id} {exchange.base_url} {whose}"
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0kestrel-{hashlib.sha256(place.encode()).hexdigest()}")
        except OSError:
            lock.close()
            raise AccountInUseError(
                f"Another Kestrel on this machine trades account {account}, and two would double "
                "each position: stop one, or give each home a sub-account of its own."
            ) from None
        self._socket = lock

    def close(self) -> None:
        if self._socket:
            self._socket.close()
