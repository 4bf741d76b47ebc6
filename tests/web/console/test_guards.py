"""Who is let in, and what a command does with no daemon to take it."""

import html
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from kestrel.config.home import Home
from kestrel.domain.times import HOUR, MINUTE, SECOND
from kestrel.web.console.app import LARGEST_FORM, Console
from kestrel.web.console.guards import FREE_GUESSES, ensure_token
from tests.support.builders import T0
from tests.support.command import kestrel
from tests.support.console import ask, confirm, console_process, give, served, signed_in, visitor
from tests.support.records import Log

PROXY = "bot.example.org"


@pytest.fixture
def site(tmp_path):
    site = SimpleNamespace(home=Home(tmp_path), now=T0)
    site.token, site.console = (
        ensure_token(site.home),
        Console(site.home, [PROXY], now=lambda: site.now),
    )
    with served(site.console) as site.address, signed_in(site.address, site.token) as site.client:
        yield site


def every_route(console):
    for route in console.app.routes:
        path = re.sub(r"\{.*?\}", "console.css" if "static" in route.path else "1", route.path)
        yield from ((method, path) for method in route.methods)


def nowhere(page):
    return re.sub('name="next" value=".*?"', 'name="next" value=""', page)


def test_without_a_session_every_route_but_the_sign_in_refuses(site):
    routes, (cookie,) = list(every_route(site.console)), site.client.cookies.keys()
    assert len(routes) > 30
    form = {"kind": "halt", "form_key": site.client.form_key}
    with visitor(site.address) as stranger:
        blank = {stranger.get("/").text, stranger.post("/commands").text, ""}
        for headers in ({}, {"Cookie": f"{cookie}=guess"}, {"Cookie": f"{cookie}={site.token}"}):
            for method, path in routes:
                reply = stranger.request(method, path, data=form, headers=headers)
                assert (reply.status_code, nowhere(reply.text) in blank) == (401, True), (
                    method,
                    path,
                )
    assert site.client.get("/static/console.css").status_code == 200


def test_every_route_refuses_another_host_and_another_origin_even_with_a_session(site):
    for method, path in every_route(site.console):
        for headers in (
            {"Host": "evil.example"},
            {"Host": "127.0.0.1.evil.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Origin": f"http://{PROXY}", "Host": PROXY},
            {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"},
        ):
            form = {"kind": "halt", "form_key": site.client.form_key}
            reply = site.client.request(method, path, data=form, headers=headers)
            assert reply.status_code == 403, (method, path, headers)


def test_a_change_needs_an_origin_and_the_forms_key(site):
    client, path = site.client, ask(site.client, "halt").headers["Location"]
    for posted in ("/commands", path, "/sign-out"):
        assert client.post(posted, data={"kind": "halt", "form_key": "é"}).status_code == 403
    with signed_in(site.address, site.token) as other:
        assert confirm(other, path).status_code == 404
    del client.headers["Origin"]
    assert confirm(client, path).status_code == 403
    assert "Confirm" in client.get(path).text
    assert not site.home.halt_file.exists()


def test_behind_a_listed_proxy_the_cookie_is_for_https_only(site):
    headers, form = {"Host": PROXY, "Origin": f"https://{PROXY}"}, {"token": f" {site.token}\n"}
    reply = site.client.post(f"{site.address}/sign-in", data=form, headers=headers)
    assert {"HttpOnly", "Secure", "SameSite=strict"} < set(reply.headers["Set-Cookie"].split("; "))
    assert site.token not in reply.headers["Set-Cookie"]


def test_guessing_is_slowed_and_whoever_is_signed_in_stays_so(site):
    with visitor(site.address) as guesser:

        def guess(token="wrong"):
            reply = guesser.post("/sign-in", data={"token": token})
            return reply.status_code, int(reply.headers.get("Retry-After", 0))

        assert [guess() for _ in range(FREE_GUESSES)] == [(401, 0)] * FREE_GUESSES
        for wait in (1, 2, 4, 8, 16, 32, 60, 60):
            assert guess(site.token) == (429, wait)
            site.now += wait * SECOND
            assert guess() == (401, 0)
        assert site.client.get("/").status_code == 200
        site.now += MINUTE
        assert guess(site.token) == (303, 0)


@pytest.mark.parametrize("end", ["time", "new token", "sign out"])
def test_a_session_ends(site, end):
    cookies = dict(site.client.cookies)
    if end == "time":
        site.now += 12 * HOUR
    elif end == "new token":
        made = kestrel("console", "--new-token", "--home", site.home.root).stdout
        assert made == kestrel("console", "--show-token", "--home", site.home.root).stdout
    else:
        site.client.post("/sign-out", data={"form_key": site.client.form_key})
    site.client.cookies = cookies
    assert site.client.get("/").status_code == 401


@pytest.mark.parametrize(("text", "mode"), [("", 0o600), ("short", 0o600), ("x" * 40, 0o644)])
def test_a_weak_or_exposed_token_lets_nobody_in(site, text, mode):
    site.home.console_token.write_text(text)
    site.home.console_token.chmod(mode)
    assert site.client.post(f"{site.address}/sign-in", data={"token": text}).status_code == 503
    refused = kestrel("console", "--home", site.home.root)
    assert (refused.returncode, "--new-token" in refused.stderr) == (2, True)


def test_with_the_daemon_down_what_needs_it_says_so_and_the_rest_is_done(site):
    for kind in ("approve", "refuse"):
        page = give(site.client, kind, seq="1").text
        assert ("The daemon is not running" in page, ">Done<" in page) == (True, False)
    assert "is stored" in give(site.client, "note", text="All is calm.").text
    assert "in force already" in give(site.client, "note", text="All is calm.").text
    assert ">Done<" in give(site.client, "halt").text
    assert site.home.halt_file.exists()


def test_a_note_can_be_dropped_with_the_daemon_down(site):
    give(site.client, "note", text="All is calm.")
    assert "Dropped note 1" in give(site.client, "drop_note", seq="1").text
    assert "All is calm." not in site.client.get("/").text
    assert "no longer in force" in ask(site.client, "drop_note", seq="1").text


def test_a_confirmation_counts_once_and_only_soon(site):
    once, late = (ask(site.client, "halt").headers["Location"] for _ in range(2))
    assert ">Done<" in confirm(site.client, once).text
    site.home.halt_file.unlink()
    confirm(site.client, once)
    site.now += 3 * MINUTE
    assert "Too late" in confirm(site.client, late).text
    assert not site.home.halt_file.exists()


def test_bad_input_is_named(site):
    for kind, fields, cause in (
        ("withdraw", {}, "no command 'withdraw'"),
        ("tighten", {"symbol": "BTC", "price": "64,250"}, "is not a price"),
        ("tighten", {"symbol": "BTC", "price": "NaN"}, "is not a price"),
        ("tighten", {"symbol": "BTC"}, "is not a price"),
        ("tighten", {"symbol": "BTC", "price": "break-even"}, "No position is open"),
        ("reduce", {"symbol": "BTC", "percent": "100"}, "under 1"),
        ("close", {"symbol": "<b>"}, "<b>"),
        ("approve", {"seq": "-1"}, "whole number"),
        ("halt", {"reason": "x" * 201}, "200 characters"),
        ("note", {"text": "Kept for me", "expires": "soon"}, "Kept for me"),
        ("note", {"text": "Hacked", "symbol": "Bitcoin"}, "write BTC"),
    ):
        reply = ask(site.client, kind, **fields)
        assert (reply.status_code, cause in html.unescape(reply.text)) == (400, True), fields
    assert ask(site.client, "note", text="x" * LARGEST_FORM).status_code == 413
    for path in ("/decisions/9", "/setups/x", "/commands/x"):
        assert site.client.get(path).status_code == 404
    for query in ("skip=-1", "sort=rowid", "from=soon"):
        assert site.client.get(f"/trades?{query}").status_code == 400
    assert site.client.get("/decisions?day=2025-01-01&stage=x").status_code == 400


def test_a_damaged_journal_is_named_and_a_halt_still_works(site):
    site.home.journal.write_bytes(b"not a database" * 100)
    reply = site.client.get("/")
    assert (reply.status_code, "journal.db" in reply.text, "Halt" in reply.text) == (
        503,
        True,
        True,
    )
    assert ">Done<" in give(site.client, "halt").text


def test_the_public_feed_has_no_route_to_the_console(site):
    with Log(site.home.root).served() as feed:
        for method, path in every_route(site.console):
            assert path == "/" or feed.request(method, path).status_code in (404, 405)


def test_the_process_sheds_the_secrets_of_its_shell(tmp_path):
    secrets = ("EXCHANGE__SECRET", "ADVISOR__API_KEY", "SHADOWS__A__API_KEY", "EXCHANGE", "A__TYPO")
    env = {f"KESTREL_{name}": "hunter2" for name in secrets} | {"KESTREL_MODE": "testnet"}
    with console_process(Home(tmp_path), env | {"CREDENTIALS_DIRECTORY": "hunter2"}) as started:
        process, address, token = started
        assert b"hunter2" not in Path(f"/proc/{process.pid}/environ").read_bytes()
        with signed_in(address, token) as client:
            assert "Testnet" in client.get("/").text
        process.terminate()
        assert process.wait(60) == 0
