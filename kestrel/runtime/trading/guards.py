"""What a home, a key and an account must be before Kestrel trades. `run` and `doctor` share these.

Each refusal is a sentence with its mend.
"""

import hashlib
import os
from collections.abc import Collection

from kestrel.domain.errors import InputError
from kestrel.execution.settings import ExchangeSettings
from kestrel.execution.venue import KeyFacts, Refused, Venue, Why
from kestrel.journal.chain import MAX_LINE, parse_line
from kestrel.journal.database import Database
from kestrel.journal.reading import records_after, stored_property
from kestrel.journal.tables.core import PropertyRow
from kestrel.market.universe import unlisted
from kestrel.runtime.home import Home
from kestrel.runtime.settings import Settings


def refuse(refusals: list[str]) -> None:
    if refusals:
        raise InputError("\n".join(refusals))


def check_home(settings: Settings, home: Home, database: Database) -> None:
    """All that needs no venue. Call it before anything is written to the journal."""
    refuse(home_refusals(settings, home) + journal_refusals(settings, database))


def home_refusals(settings: Settings, home: Home) -> list[str]:
    own = {"config/": home.root / "config", "rules/": home.root / "rules"}
    lacking = [name for name, folder in own.items() if not folder.is_dir()]
    if settings.mode != "live" or not lacking:
        return []
    return [
        f"Live mode does not trade on the packaged defaults, and {home.root.absolute()} has no "
        f"{' and no '.join(lacking)}: run `kestrel init` there and read what it writes."
    ]


def journal_refusals(settings: Settings, database: Database) -> list[str]:
    given = {"mode": settings.mode, "exchange.id": settings.exchange.id}
    return [
        f"The journal {database.path} belongs to {key} {stored}, and the settings say {value}: "
        f"set {key} to {stored}, or make a new home with `kestrel init DIR --from` this one."
        for key, value in given.items()
        if (stored := stored_property(database, key)) not in (None, value)
    ]


def backup_refusals(home: Home, database: Database) -> list[str]:
    try:
        with home.public_log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * MAX_LINE))
            seqs = [record["seq"] for line in file if (record := parse_line(line))]
    except OSError:
        return []
    if not seqs or not 0 < seqs[-1] < 1 << 63 or records_after(database, seqs[-1] - 1, 1):
        return []
    return [
        f"{home.public_log} goes on past the journal, which is therefore an old backup: "
        "restore the latest one."
    ]


def journal_account(database: Database) -> str | None:
    return stored_property(database, "account")


def account_refusals(stored: str | None, facts: KeyFacts) -> list[str]:
    if stored in (None, facts.account):
        return []
    return [
        f"The journal belongs to account {stored}, and the key to account "
        f"{facts.account}: use a key of {stored}, or give this account a home of its own."
    ]


def permission_refusals(settings: Settings, facts: KeyFacts) -> list[str]:
    if settings.mode != "live" or facts.can_withdraw is False:
        return []
    cause = "can withdraw funds" if facts.can_withdraw else "may be able to withdraw funds"
    return [f"The key {cause}: make one that has trading permission only."]


def trading_refusals(settings: Settings, facts: KeyFacts) -> list[str]:
    refusals = list(facts.obstacles)
    if facts.hedged:
        refusals.append(
            "The account is in hedge mode, in which the venue refuses one-way orders: "
            "close its positions and orders, then switch it to one-way mode on the venue."
        )
    if settings.mode == "live" and facts.master:
        refusals.append(
            "The key belongs to a master account: make a sub-account, "
            "move only what Kestrel may lose into it, and use a key of that."
        )
    if settings.mode == "live" and facts.master is None and not settings.exchange.sub_account:
        refusals.append(
            f"{settings.exchange.id} does not say whether a key is a sub-account's: "
            "make sure that it is, then set exchange.sub_account to true."
        )
    return refusals


def symbol_refusals(
    settings: Settings, database: Database | None, listed: Collection[str]
) -> list[str]:
    """One that this home has seen listed was delisted, and is no mistake: it stops nothing."""
    seen = (database and stored_property(database, "symbols")) or ""
    known = {*listed, *seen.split(), *settings.universe.deny}
    return [
        f"universe.symbols: {unlisted(symbol, listed)}. Mend or remove it."
        for symbol in settings.universe.symbols
        if symbol not in known
    ]


async def key_facts(venue: Venue, settings: Settings) -> KeyFacts:
    """Raises InputError for a key that the venue refuses, and VenueError for no answer."""
    try:
        return await venue.facts()
    except Refused as error:
        if error.why is not Why.KEY:
            raise
        where = "demo environment" if settings.mode == "testnet" else "live venue"
        raise InputError(
            f"The venue refuses the key ({error}): check the key and its secret, that it was "
            f"made on the {where}, and that its IP list has this machine's address."
        ) from None


def knows_key(database: Database, exchange: ExchangeSettings) -> bool:
    """Whether the key is one that the venue has already shown to be of the journal's account."""
    return stored_property(database, "key") == _fingerprint(exchange)


def bind_home(
    database: Database, settings: Settings, facts: KeyFacts | None, listed: Collection[str]
) -> None:
    """Queue what the journal belongs to, so that it is committed no later than a first trade."""
    seen = (stored_property(database, "symbols") or "").split()
    symbols = [symbol for symbol in settings.universe.symbols if symbol in listed or symbol in seen]
    values: dict[str, str] = {"mode": settings.mode, "exchange.id": settings.exchange.id}
    values["symbols"] = " ".join(symbols)
    if facts:
        values |= {"account": facts.account, "key": _fingerprint(settings.exchange)}
    for key, value in values.items():
        if stored_property(database, key) != value:
            database.stage(PropertyRow, key, key=key, value=value)


def _fingerprint(exchange: ExchangeSettings) -> str:
    key = exchange.api_key.get_secret_value() if exchange.api_key else ""
    return hashlib.sha256(key.encode()).hexdigest()
