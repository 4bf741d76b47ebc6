"""The least that it takes to reach a home's positions, for `close`, `--flatten` and safe mode.

Broken settings are salvaged and a lost journal is done without. Neither leads to another account
than the one that the home is bound to.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter

from pydantic import ValidationError

from kestrel.config.home import Home
from kestrel.config.salvage import salvage_settings
from kestrel.config.settings import Settings, load_blocks, load_settings
from kestrel.domain.errors import InputError
from kestrel.domain.trade import Trade
from kestrel.exchanges.port import Exchange
from kestrel.exchanges.settings import ExchangeSettings
from kestrel.execution import preflight
from kestrel.execution.binding import Binding, fingerprint
from kestrel.journal.database import read_journal
from kestrel.journal.live_trades import read_live_trades

_LOCK_WAIT_MS = 200
_ACCOUNT = attrgetter("mode", "exchange", "account")


@dataclass(frozen=True, slots=True)
class RecoveryContext:
    settings: Settings
    """Only `mode`, `exchange`, `alerts`, `webhook` and `mqtt` can be relied on."""
    binding: Binding | None
    trades: Sequence[Trade] | None
    """The live ones. None where the journal is gone, unreadable, another home's or an old backup.

    By an old backup's trades, a later trade's stop-loss would be cancelled as an orphan.
    """
    exact: bool
    """`paper` can be relied on too. Fees that were guessed would book a wrong result."""

    async def confirm_account(self, exchange: Exchange | None) -> None:
        """Raises InputError for another account's key, and ExchangeError for no answer."""
        if exchange and self.binding and self.binding.key != fingerprint(self.settings.exchange):
            key_info = await preflight.read_key_info(exchange, self.settings)
            preflight.raise_problems(preflight.account_problems(self.binding.account, key_info))


def read_recovery(home: Home) -> RecoveryContext:
    """Raises InputError where the account is not known, or sound settings name another."""
    journalled, trades = None, None
    # However the journal is damaged, the positions must be reached.
    with suppress(Exception), read_journal(home.journal, _LOCK_WAIT_MS) as database:
        journalled = Binding.in_journal(database)
        if not any(preflight.backup_problems(home, database)):
            trades = [live.trade for live in read_live_trades(database)]
    binding = Binding.read(home) or journalled
    if binding and not (journalled and _ACCOUNT(journalled) == _ACCOUNT(binding)):
        trades = None
    settings, paper = _settings(home, binding), {}
    with suppress(InputError):
        paper = {"paper": load_blocks(home, {"paper"}).paper}
    return RecoveryContext(settings.model_copy(update=paper), binding, trades, bool(paper))


def _settings(home: Home, binding: Binding | None) -> Settings:
    try:
        settings = load_settings(home)
    except InputError as error:
        with suppress(ValidationError):
            return _salvaged(home, binding) if binding else load_blocks(home, {"mode", "exchange"})
        raise error from None
    if binding is None:
        return settings
    # Settings of another mode would find nothing to close, and say that all is flat.
    named = {
        "mode": binding.mode if "mode" in settings.model_fields_set else None,
        "exchange.id": binding.exchange if "id" in settings.exchange.model_fields_set else None,
    }
    preflight.raise_problems(preflight.mode_problems(settings, named.get, home.journal))
    if (settings.mode, settings.exchange.id) == (binding.mode, binding.exchange):
        return settings
    # The line was lost, and the default stands in for it.
    return _salvaged(home, binding)


def _salvaged(home: Home, binding: Binding) -> Settings:
    found = salvage_settings(home)
    # An address that was given for another exchange is not for this one's key.
    elsewhere = "id" in found.exchange.model_fields_set and found.exchange.id != binding.exchange
    address = (not elsewhere and found.exchange.base_url) or binding.base_url
    bound = {"id": binding.exchange, "base_url": address}
    exchange = ExchangeSettings.model_validate(dict(found.exchange) | bound)
    return Settings.model_validate(dict(found) | {"mode": binding.mode, "exchange": exchange})
