"""Proxies, refused locations, regional hosts and key pairs."""

import json
import os
from base64 import b64decode
from contextlib import aclosing
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa

from kestrel.domain.errors import ExchangeError, InputError
from kestrel.exchanges.connect import open_exchange
from tests.execution.rig import settings_for
from tests.loopback.model import LoopbackModel, faithful
from tests.loopback.proxy import proxy_to
from tests.loopback.venue import LoopbackVenue, steady
from tests.loopback.venue.server import Delivery
from tests.loopback.venue.wire import Reply
from tests.support.trading import Site

FAR = "exchange.invalid"


@pytest.fixture(autouse=True)
def _own_proxies():
    """Kestrel respells the variables in place."""
    with patch.dict(os.environ):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
        yield


@pytest.fixture
async def venue():
    async with LoopbackVenue([steady("BTCUSDT", 100)], check_rate=False) as venue:
        yield venue


async def balance(venue, name="binanceusdm", **changes):
    async with aclosing(open_exchange(settings_for(venue, name, **changes), False)) as exchange:
        return (await exchange.balance()).equity


async def doctor(site):
    checks = json.loads((await site.run("doctor", "--json")).stdout)["checks"]
    return {check["name"]: check["detail"] for check in checks if check["status"] == "failed"}


@pytest.mark.parametrize("scheme", ["http://", "", "socks5://", "socks5h://", "socks://"])
@pytest.mark.parametrize("name", ["http_proxy", "ALL_PROXY", "setting"])
async def test_an_exchange_is_reached_through_the_proxy(venue, name, scheme):
    async with proxy_to(urlsplit(venue.url).port) as (port, hosts):
        address = f"{scheme}127.0.0.1:{port}"
        changes = {"proxy": address} if name == "setting" else {}
        os.environ.update({} if changes else {name: address})
        assert await balance(venue, base_url=f"http://{FAR}", **changes) == 10_000
    assert set(hosts) == {FAR}


@pytest.mark.parametrize("scheme", ["http", "socks5", "socks"])
async def test_loopback_is_left_alone_for_the_exchange_and_the_model(tmp_path, venue, scheme):
    site = Site(tmp_path, venue, mode="testnet")
    async with proxy_to(urlsplit(venue.url).port) as (port, hosts):
        with LoopbackModel(faithful) as model:
            site.environment |= model.env() | {"all_proxy": f"{scheme}://127.0.0.1:{port}"}
            assert (await doctor(site), len(model.requests)) == ({}, 5)
    assert hosts == []


async def test_a_proxy_that_cannot_be_used_is_named_and_not_quoted(tmp_path, venue):
    site = Site(tmp_path, venue, mode="testnet")
    with LoopbackModel(faithful) as model:
        site.environment |= model.env() | {"all_proxy": "socks4://me:hunter2@127.0.0.1:9"}
        for command in (("advisor", "audit", "--yes"), ("doctor",)):
            done = await site.run(*command)
            told = done.stdout + done.stderr
            assert (done.returncode > 0, "all_proxy is not" in told) == (True, True)
            assert "hunter2" not in told


@pytest.mark.parametrize(
    ("exchange", "reply"),
    [
        ("binanceusdm", Reply.of({"code": 0, "msg": "Unavailable in a restricted location"}, 451)),
        ("bybit", Reply(403, b"{\n error:Access from your country is blocked\n}")),
    ],
)
async def test_a_refused_location_is_told_in_the_exchanges_words(tmp_path, venue, exchange, reply):
    venue._gateway.answer = lambda request: Delivery(reply)
    (name, detail), *others = (await doctor(Site(tmp_path, venue, exchange, "testnet"))).items()
    assert (name, others) == ("exchange", [])
    assert "restricted location" in detail or "your country" in detail
    assert "refuses this machine's location" in detail
    assert "binanceusdm, bybit or okx" in detail


async def test_okxs_unknown_key_names_the_regional_hosts(tmp_path, venue):
    venue.inject("refuse", "signed", code=50119, times=None)
    assert "eea.okx.com" in (await doctor(Site(tmp_path, venue, "okx", "testnet")))["key"]


def pem(key, encryption=None):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, encryption or serialization.NoEncryption()).decode()


@pytest.mark.parametrize("line_break", ["\n", "\\n", " ", ""])
@pytest.mark.parametrize("kind", ["rsa", "ed25519"])
async def test_a_private_key_signs_however_its_lines_were_joined(venue, kind, line_break):
    is_rsa = kind == "rsa"
    key = rsa.generate_private_key(65537, 2048) if is_rsa else ed25519.Ed25519PrivateKey.generate()
    with pytest.raises(ExchangeError, match="-1022"):  # The loopback exchange knows only HMAC.
        await balance(venue, secret=pem(key).replace("\n", line_break))
    query, _, signature = venue.requests("balance")[0].query.partition("&signature=")
    how = (padding.PKCS1v15(), hashes.SHA256()) if is_rsa else ()
    key.public_key().verify(b64decode(unquote(signature)), query.encode(), *how)


async def test_a_private_key_that_cannot_sign_is_named(venue):
    key = ed25519.Ed25519PrivateKey.generate()
    locked = pem(key, serialization.BestAvailableEncryption(b"word"))
    for name, secret in (("bybit", pem(key)), ("binanceusdm", locked), ("okx", pem(key)[:60])):
        with pytest.raises(InputError, match="KESTREL_EXCHANGE__SECRET is not a private key"):
            await balance(venue, name, secret=secret)
