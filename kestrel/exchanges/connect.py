"""Opens an exchange through ccxt, which is slow to import: load this package only where it is used.

Opening makes no request. Each call makes a client of its own, so orders never wait for candles.
"""

import re
from base64 import b64decode
from typing import Any, NamedTuple

import ccxt.async_support as ccxt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from kestrel.domain.errors import InputError
from kestrel.domain.ports import Alerts, MarketSource
from kestrel.exchanges.base import SharedClientState
from kestrel.exchanges.binance import dialect as binance
from kestrel.exchanges.binance.market import BinanceMarket
from kestrel.exchanges.binance.trading import Binance
from kestrel.exchanges.bybit import dialect as bybit
from kestrel.exchanges.bybit.market import BybitMarket
from kestrel.exchanges.bybit.trading import Bybit
from kestrel.exchanges.client import Client, Dialect, RateLimits
from kestrel.exchanges.okx import dialect as okx
from kestrel.exchanges.okx.market import OkxMarket
from kestrel.exchanges.okx.trading import Okx
from kestrel.exchanges.pause import RateLimitPause
from kestrel.exchanges.port import Exchange
from kestrel.exchanges.settings import ExchangeSettings
from kestrel.system.network import proxy_for, usable_proxy


class _Descriptor(NamedTuple):
    dialect: Dialect
    market: type[BinanceMarket | BybitMarket | OkxMarket]
    trading: type[Binance | Bybit | Okx]
    host: str
    """What `no_proxy` is matched against."""
    key_pairs: tuple[type, ...] = ()
    secrets: tuple[str, ...] = ("api_key", "secret")


_EXCHANGES = {
    "binanceusdm": _Descriptor(
        binance.DIALECT,
        BinanceMarket,
        Binance,
        "fapi.binance.com",
        (RSAPrivateKey, Ed25519PrivateKey),
    ),
    "bybit": _Descriptor(bybit.DIALECT, BybitMarket, Bybit, "api.bybit.com", (RSAPrivateKey,)),
    "okx": _Descriptor(
        okx.DIALECT, OkxMarket, Okx, "www.okx.com", (), ("api_key", "secret", "password")
    ),
}
_RECEIVE_WINDOW = 5000
TIMEOUT = 20.0
"""Long, so that a slow exchange is still heard. No stop-loss waits for a reply."""


def shared_client_state(alerts: Alerts | None = None) -> SharedClientState:
    """Give it to both clients of a process. A pause is a fault in `alerts` while it lasts."""
    return SharedClientState(RateLimits(RateLimitPause(alerts)))


def open_source(
    settings: ExchangeSettings,
    testnet: bool,
    *,
    timeout: float = TIMEOUT,
    paced: bool = True,
    shared: SharedClientState | None = None,
) -> MarketSource:
    """The public data. It never holds the key."""
    shared = shared or SharedClientState()
    client = _client(settings, ccxt_client(settings.id, testnet, timeout, {}), shared, paced)
    return _EXCHANGES[settings.id].market(client, shared)


def open_exchange(
    settings: ExchangeSettings,
    testnet: bool,
    *,
    timeout: float = TIMEOUT,
    paced: bool = True,
    shared: SharedClientState | None = None,
) -> Exchange:
    """The trading side."""
    venue, shared = _EXCHANGES[settings.id], shared or SharedClientState()
    given = {name: getattr(settings, name) for name in venue.secrets}
    values = {name: key.get_secret_value().strip() if key else "" for name, key in given.items()}
    if missing := [f"KESTREL_EXCHANGE__{name.upper()}" for name in given if not values[name]]:
        raise InputError(f"trading on {settings.id} needs a key: set {' and '.join(missing)}")
    values["secret"] = _signing_secret(values["secret"], settings.id)
    keys = {"apiKey": values.pop("api_key"), **values}
    client = _client(settings, ccxt_client(settings.id, testnet, timeout, keys), shared, paced)
    return venue.trading(client, venue.market(client, shared), testnet)


def ccxt_client(exchange: str, testnet: bool, timeout: float, keys: dict[str, str]) -> Any:
    """Pointed at the exchange itself, or at its demo environment. It neither paces nor retries."""
    options = {"recvWindow": _RECEIVE_WINDOW, "maxRetriesOnFailure": 0}
    config = {"timeout": timeout * 1000, "enableRateLimit": False, "options": options}
    ccxt_exchange = getattr(ccxt, exchange)(config | keys)
    if testnet and exchange == "okx":
        ccxt_exchange.set_sandbox_mode(True)
    elif testnet:
        # Binance's demo has no statistics, such as open interest. The real ones need no key.
        statistics = {k: url for k, url in ccxt_exchange.urls["api"].items() if k == "fapiData"}
        ccxt_exchange.enable_demo_trading(True)
        ccxt_exchange.urls["api"] |= statistics
    return ccxt_exchange


def _client(
    settings: ExchangeSettings, carrier: Any, shared: SharedClientState, paced: bool
) -> Client:
    venue = _EXCHANGES[settings.id]
    if settings.proxy:
        proxy: str | None = usable_proxy(settings.proxy.get_secret_value(), "exchange.proxy")
    else:
        proxy = proxy_for(settings.base_url or "https://" + venue.host)
    if proxy:
        setattr(carrier, "socksProxy" if proxy.startswith("socks") else "httpProxy", proxy)
    return Client(carrier, venue.dialect, settings.base_url, shared.limits if paced else None)


def _signing_secret(secret: str, exchange: str) -> str:
    """A PEM key in a variable has mostly lost its line breaks, or has `\\n` for them."""
    if not secret.startswith("-----"):
        return secret
    try:
        der = b64decode(re.sub(r"-----[A-Z0-9 ]+-----|\\[nr]", "", secret))
        key = serialization.load_der_private_key(der, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if key is None or not isinstance(key, _EXCHANGES[exchange].key_pairs):
        raise InputError(
            f"KESTREL_EXCHANGE__SECRET is not a private key that {exchange} can sign with: give it "
            "whole and with no passphrase. Binance takes RSA and Ed25519, and Bybit takes RSA"
        )
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode().strip()
