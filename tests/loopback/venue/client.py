"""A plain ccxt client that can reach nothing but the loopback venue."""

import re

OPTIONS = {
    "binanceusdm": {"fetchCurrencies": False, "fetchOpenOrders": {"warnWithoutSymbol": False}},
    "bybit": {"fetchMarkets": {"types": ["linear"]}},
    "okx": {"fetchMarkets": {"types": ["swap"]}, "defaultType": "swap"},
}


def raw_client(venue, name, config):
    import ccxt.async_support as ccxt

    key = venue.key
    settings = {"apiKey": key.id, "secret": key.secret, "password": key.passphrase}
    settings |= {"enableRateLimit": False, "has": {"fetchCurrencies": False}}
    client = getattr(ccxt, name)({**settings, "options": OPTIONS[name], **config})
    client.urls["api"] = {
        api: re.sub(r"^https://[^/]+", venue.url, url) for api, url in client.urls["api"].items()
    }
    client.milliseconds = venue.now
    if name == "binanceusdm":
        # ccxt picks its table of errors by the host's name.
        by_url = client.get_exceptions_by_url
        client.get_exceptions_by_url = lambda url, kind: by_url(
            url.replace(venue.url, "https://fapi.binance.com"), kind
        )
    return client
